#pragma once

#include <filesystem>
#include <memory>
#include <string_view>

#include "framework/base/bytes.h"

namespace trainer {

/// A file mapped for reading. Copies share the mapping, and none holds a descriptor.
class MappedFile {
 public:
  enum class Lock : uint8_t { None, Shared };

  /// Throws an InputError unless `path` is a regular file that can be read. A shared flock, where
  /// one is to be had, lasts as long as the mapping.
  explicit MappedFile(std::filesystem::path path, Lock lock = Lock::None);

  const std::filesystem::path& path() const { return path_; }
  std::string_view bytes() const { return {start_.get(), size_}; }
  /// Keeps the mapping alive.
  Bytes part(int64_t offset, int64_t count) const {
    return {{start_, start_.get() + offset}, count, true};
  }

  /// It need not be aligned, and has zeros for any bytes after the end of the file.
  template <class T>
  T value_at(size_t offset) const {
    T value{};
    bytes().copy(reinterpret_cast<char*>(&value), sizeof value, offset);
    return value;
  }

  /// Turns off the kernel's reading ahead.
  void expect_random_reads() const;

 private:
  std::filesystem::path path_;
  std::shared_ptr<const char> start_;
  size_t size_ = 0;
};

/// Copies bytes that may be of a file mapped long ago. False if the file has been truncated since
/// or its disk has failed, where a plain read would die of SIGBUS or give zeros.
bool copy_intact(const Bytes& part, void* out);

}  // namespace trainer
