#pragma once

#include <filesystem>
#include <string_view>

#include <sys/types.h>

#include "framework/io/descriptor.h"
#include "framework/io/work.h"

namespace trainer {

/// A file that is replaced atomically. It is written under a hidden name beside its own,
/// which goes with this object or, if the process is killed, with the next temporary of that file.
/// Failures are system_errors that name the file.
class AtomicFile {
 public:
  /// Waits until no other process has a temporary of `target`. Where locks do not work it cannot
  /// tell, and each writes its own. The file is made with `mode`, less the umask.
  AtomicFile(std::filesystem::path target, const Work& work, mode_t mode = 0666);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  /// Nothing is there before the first write.
  const std::filesystem::path& path() const { return path_; }
  void write(int64_t offset, std::string_view bytes);
  void commit();

 private:
  bool lock(const Work& work);

  std::filesystem::path target_, lock_path_, path_;
  mode_t mode_;
  Descriptor lock_, file_;
};

}  // namespace trainer
