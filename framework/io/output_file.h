#pragma once

#include <filesystem>
#include <span>
#include <string_view>

#include "framework/io/descriptor.h"

namespace trainer {

/// Unless a system call `succeeded`, throws its errno as a system_error that names the file.
void check_write(bool succeeded, const std::filesystem::path& path);

/// An open file whose every failure is thrown with its path.
class OutputFile {
 public:
  /// Creates it if need be, and keeps what it holds.
  explicit OutputFile(std::filesystem::path path);

  void append(std::string_view text);
  void write(int64_t offset, std::span<const std::byte> bytes);
  void truncate(int64_t bytes);
  /// Allocates the first `bytes` on the disk, where the file system can do that without writing.
  void reserve(int64_t bytes);
  /// Returns once the bytes are on the disk.
  void sync();
  /// The same. A network file system may say only now that it is full.
  void sync_and_close();
  /// False only if another process holds the lock. Where locks do not work, nobody can.
  bool try_lock();
  /// Where the file is now, if it or a folder above it has been renamed.
  std::filesystem::path present_path() const;

 private:
  std::filesystem::path path_;
  Descriptor descriptor_;
};

/// Returns once the folder's list of names is on the disk.
void sync_folder(const std::filesystem::path& folder);

/// Renames a file or a folder, and returns once its new name is on the disk.
void rename_durably(const std::filesystem::path& from, const std::filesystem::path& to);

/// A reader sees the old text or the new, whenever the writer dies.
void replace_file(const std::filesystem::path& path, std::string_view text);

}  // namespace trainer
