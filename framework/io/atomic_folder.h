#pragma once

#include "framework/io/output_file.h"

namespace trainer {

/// A folder that is created atomically. It is written under a hidden name beside its own,
/// which the next temporary takes over if this process is killed.
class AtomicFolder {
 public:
  /// Rejects a `target` that is neither absent nor an empty folder.
  static void check_free(const std::filesystem::path& target);

  /// `main_name` is a file of the folder, whose lock keeps other writers out.
  AtomicFolder(const std::filesystem::path& target, const std::string& main_name);
  AtomicFolder(const AtomicFolder&) = delete;
  AtomicFolder& operator=(const AtomicFolder&) = delete;
  ~AtomicFolder();

  const std::filesystem::path& path() const { return temporary_; }
  OutputFile& main_file() { return *main_; }
  void commit();

 private:
  std::filesystem::path target_, temporary_;
  std::unique_ptr<OutputFile> main_;
  bool committed_ = false;
};

}  // namespace trainer
