#include "framework/io/input_file.h"

#include <fcntl.h>
#include <unistd.h>

#include "framework/base/error.h"

namespace trainer {
namespace {

[[noreturn]] void reject_unreadable(const std::filesystem::path& path, std::error_code error) {
  reject("cannot read {}: {}", path.string(), error.message());
}

}  // namespace

InputFile::InputFile(std::filesystem::path path) : path_(std::move(path)) {
  // Asking for the size first refuses folders, and pipes, which would block in open.
  std::error_code error;
  size_ = static_cast<int64_t>(std::filesystem::file_size(path_, error));
  if (error == std::errc::not_supported) reject("{} is not a regular file", path_.string());
  if (error) reject_unreadable(path_, error);
  descriptor_.reset(open(path_.c_str(), O_RDONLY | O_CLOEXEC));
  if (descriptor_ < 0) reject_unreadable(path_, {errno, std::generic_category()});
}

void InputFile::read(int64_t offset, std::span<std::byte> out) const {
  while (!out.empty()) {
    const ssize_t got = TEMP_FAILURE_RETRY(pread(descriptor_, out.data(), out.size(), offset));
    if (got < 0) reject_unreadable(path_, {errno, std::generic_category()});
    if (got == 0) {
      throw CorruptInput(fmt::format("{} is truncated: it has no byte {}; restore it from a copy",
                                     path_.string(), offset));
    }
    offset += got;
    out = out.subspan(got);
  }
}

std::string InputFile::read(int64_t offset, int64_t length) const {
  std::string bytes(length, '\0');
  read(offset, std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

bool is_present(const std::filesystem::path& path) {
  std::error_code unreachable;
  return std::filesystem::exists(std::filesystem::symlink_status(path, unreachable));
}

}  // namespace trainer
