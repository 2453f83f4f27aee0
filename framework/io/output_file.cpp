#include "framework/io/output_file.h"

#include <utility>

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

namespace trainer {
namespace {

constexpr ssize_t kWorthStarting = 256 << 10;

}  // namespace

void check_write(bool succeeded, const std::filesystem::path& path) {
  if (succeeded) return;
  const int cause = errno;
  throw std::system_error(cause, std::generic_category(), "cannot write " + path.string());
}

OutputFile::OutputFile(std::filesystem::path path)
    : path_(std::move(path)),
      descriptor_(open(path_.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666)) {
  check_write(descriptor_ >= 0, path_);
}

void OutputFile::append(std::string_view text) {
  check_write(lseek(descriptor_, 0, SEEK_END) >= 0, path_);
  while (!text.empty()) {
    const ssize_t written = TEMP_FAILURE_RETRY(::write(descriptor_, text.data(), text.size()));
    check_write(written >= 0, path_);
    text.remove_prefix(written);
  }
}

void OutputFile::write(int64_t offset, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t written =
        TEMP_FAILURE_RETRY(pwrite(descriptor_, bytes.data(), bytes.size(), offset));
    check_write(written >= 0, path_);
    // Starts the disk now, so that it works while the next block is made. Failures reach fsync.
    if (written >= kWorthStarting)
      sync_file_range(descriptor_, offset, written, SYNC_FILE_RANGE_WRITE);
    offset += written;
    bytes = bytes.subspan(written);
  }
}

void OutputFile::truncate(int64_t bytes) { check_write(ftruncate(descriptor_, bytes) == 0, path_); }

void OutputFile::reserve(int64_t bytes) {
  check_write(TEMP_FAILURE_RETRY(fallocate(descriptor_, 0, 0, bytes)) == 0 ||
                  (errno != ENOSPC && errno != EDQUOT && errno != EFBIG),
              path_);
}

void OutputFile::sync() { check_write(TEMP_FAILURE_RETRY(fsync(descriptor_)) == 0, path_); }

void OutputFile::sync_and_close() {
  sync();
  check_write(descriptor_.reset() == 0, path_);
}

bool OutputFile::try_lock() {
  return flock(descriptor_, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK;
}

std::filesystem::path OutputFile::present_path() const {
  std::error_code error;
  const auto link = "/proc/self/fd/" + std::to_string(descriptor_);
  const std::filesystem::path now = std::filesystem::read_symlink(link, error);
  return error ? path_ : now;
}

void sync_folder(const std::filesystem::path& folder) {
  const Descriptor handle(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  check_write(handle >= 0, folder);
  // EINVAL is a file system that has no such operation for folders.
  check_write(TEMP_FAILURE_RETRY(fsync(handle)) == 0 || errno == EINVAL, folder);
}

void rename_durably(const std::filesystem::path& from, const std::filesystem::path& to) {
  check_write(rename(from.c_str(), to.c_str()) == 0, to);
  sync_folder(to.has_parent_path() ? to.parent_path() : ".");
}

void replace_file(const std::filesystem::path& path, std::string_view text) {
  const std::filesystem::path temporary = path.string() + ".tmp";
  OutputFile file(temporary);
  file.truncate(0);
  file.append(text);
  file.sync_and_close();
  rename_durably(temporary, path);
}

}  // namespace trainer
