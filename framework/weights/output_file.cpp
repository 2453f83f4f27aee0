#include "framework/weights/output_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

namespace trainer::weights {

OutputFile::OutputFile(std::filesystem::path path)
    : path_(std::move(path)),
      descriptor_(open(path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666)) {
  check(descriptor_ >= 0);
}

OutputFile::~OutputFile() { close(descriptor_); }

void OutputFile::check(bool succeeded) const {
  if (!succeeded)
    throw std::system_error(errno, std::generic_category(), "cannot write " + path_.string());
}

void OutputFile::append(std::string_view text) {
  while (!text.empty()) {
    const ssize_t written = write(descriptor_, text.data(), text.size());
    check(written >= 0);
    text.remove_prefix(written);
  }
}

void OutputFile::truncate(int64_t bytes) { check(ftruncate(descriptor_, bytes) == 0); }

void OutputFile::sync() { check(fsync(descriptor_) == 0); }

bool OutputFile::try_lock() {
  return flock(descriptor_, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK;
}

void replace_file(const std::filesystem::path& path, std::string_view text) {
  const std::filesystem::path draft = path.string() + ".tmp";
  OutputFile file(draft);
  file.truncate(0);
  file.append(text);
  file.sync();
  std::filesystem::rename(draft, path);
}

}  // namespace trainer::weights
