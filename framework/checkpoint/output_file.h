#pragma once

#include <filesystem>
#include <span>

namespace trainer::checkpoint {

/// A file to write at any offset, created if need be. Failures are system_errors that name it.
class OutputFile {
 public:
  explicit OutputFile(std::filesystem::path path);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  void write(int64_t offset, std::span<const std::byte> bytes);
  /// Returns once the bytes are on the disk. A full network file system may say so only now.
  void sync_and_close();

 private:
  std::filesystem::path path_;
  int descriptor_;
};

/// Returns once the folder's list of names is on the disk.
void sync_folder(const std::filesystem::path& folder);

}  // namespace trainer::checkpoint
