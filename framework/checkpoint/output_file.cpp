#include "framework/checkpoint/output_file.h"

#include <memory>
#include <utility>

#include <dirent.h>
#include <fcntl.h>
#include <unistd.h>

namespace trainer::checkpoint {
namespace {

constexpr ssize_t kWorthStarting = 256 << 10;

[[noreturn]] void fail(const std::filesystem::path& path) {
  const int cause = errno;
  throw std::system_error(cause, std::generic_category(), "cannot write " + path.string());
}

}  // namespace

OutputFile::OutputFile(std::filesystem::path path)
    : path_(std::move(path)),
      descriptor_(open(path_.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666)) {
  if (descriptor_ < 0) fail(path_);
}

OutputFile::~OutputFile() {
  if (descriptor_ >= 0) close(descriptor_);
}

void OutputFile::write(int64_t offset, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t written =
        TEMP_FAILURE_RETRY(pwrite(descriptor_, bytes.data(), bytes.size(), offset));
    if (written < 0) fail(path_);
    // Starts the disk now, so that it works while the next block is summed. Failures reach fsync.
    if (written >= kWorthStarting)
      sync_file_range(descriptor_, offset, written, SYNC_FILE_RANGE_WRITE);
    offset += written;
    bytes = bytes.subspan(written);
  }
}

void OutputFile::sync_and_close() {
  if (TEMP_FAILURE_RETRY(fsync(descriptor_)) != 0) fail(path_);
  if (close(std::exchange(descriptor_, -1)) != 0) fail(path_);
}

void sync_folder(const std::filesystem::path& folder) {
  const auto close_folder = [](DIR* handle) { closedir(handle); };
  const std::unique_ptr<DIR, decltype(close_folder)> handle(opendir(folder.c_str()));
  if (!handle) fail(folder);
  // EINVAL is a file system that has no such operation for folders.
  if (TEMP_FAILURE_RETRY(fsync(dirfd(handle.get()))) != 0 && errno != EINVAL) fail(folder);
}

}  // namespace trainer::checkpoint
