#include "framework/io/atomic_file.h"

#include <random>
#include <thread>
#include <utility>

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "framework/io/output_file.h"

namespace trainer {

namespace fs = std::filesystem;

AtomicFile::AtomicFile(fs::path target, const Work& work, mode_t mode)
    : target_(std::move(target)), mode_(mode) {
  const fs::path folder = target_.parent_path();
  const std::string prefix = "." + target_.filename().string() + ".draft-";
  std::random_device random;
  lock_path_ = folder / (prefix + "lock");
  path_ = folder / fmt::format("{}{:08x}{:08x}", prefix, random(), random());
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) throw std::system_error(error, "cannot make " + folder.string());
  if (!lock(work)) return;
  for (const fs::path& other : fs::directory_iterator(folder)) {
    if (other != lock_path_ && other.filename().native().starts_with(prefix))
      fs::remove(other, error);
  }
}

AtomicFile::~AtomicFile() {
  unlink(path_.c_str());
  unlink(lock_path_.c_str());
}

bool AtomicFile::lock(const Work& work) {
  for (bool has_waited = false;;) {
    lock_.reset(open(lock_path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
    check_write(lock_ >= 0, target_);
    if (flock(lock_, LOCK_EX | LOCK_NB) == 0) {
      // A holder removes the file as it leaves, and a lock on a removed file keeps nobody out.
      struct stat held {};
      struct stat named {};
      if (fstat(lock_, &held) == 0 && stat(lock_path_.c_str(), &named) == 0 &&
          held.st_ino == named.st_ino)
        return true;
    } else if (errno != EWOULDBLOCK) {
      return false;
    } else if (!std::exchange(has_waited, true)) {
      work.note(fmt::format("waiting for the process that is writing {}", target_.string()));
    }
    work.tick();
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
}

void AtomicFile::write(int64_t offset, std::string_view bytes) {
  if (file_ < 0) file_.reset(open(path_.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, mode_));
  check_write(file_ >= 0, target_);
  while (!bytes.empty()) {
    const ssize_t written = TEMP_FAILURE_RETRY(pwrite(file_, bytes.data(), bytes.size(), offset));
    check_write(written >= 0, target_);
    offset += written;
    bytes.remove_prefix(written);
  }
}

void AtomicFile::commit() {
  check_write(TEMP_FAILURE_RETRY(fsync(file_)) == 0, target_);
  rename_durably(path_, target_);
}

}  // namespace trainer
