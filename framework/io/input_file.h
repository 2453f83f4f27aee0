#pragma once

#include <filesystem>
#include <span>

#include "framework/io/descriptor.h"

namespace trainer {

/// A regular file, read with pread because mapped pages would count as the rank's memory.
/// Failures are InputErrors that name it.
class InputFile {
 public:
  explicit InputFile(std::filesystem::path path);

  const std::filesystem::path& path() const { return path_; }
  int64_t size() const { return size_; }

  /// Fills `out`. A file that ends first is a CorruptInput.
  void read(int64_t offset, std::span<std::byte> out) const;
  std::string read(int64_t offset, int64_t length) const;

 private:
  std::filesystem::path path_;
  int64_t size_ = 0;
  Descriptor descriptor_;
};

/// Whether anything has this name. A broken link does.
bool is_present(const std::filesystem::path& path);

}  // namespace trainer
