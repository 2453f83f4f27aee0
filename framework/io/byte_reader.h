#pragma once

#include <filesystem>
#include <fstream>
#include <memory>
#include <span>
#include <string>

namespace trainer {

/// Whether a file that starts with these bytes is gzip, zstd, xz or bzip2.
bool is_compressed(std::string_view start);

class Decompressor;

/// Reads a file from start to end, and decompresses it if it is compressed.
class ByteReader {
 public:
  explicit ByteReader(std::filesystem::path path);
  ByteReader(const ByteReader&) = delete;
  ByteReader& operator=(const ByteReader&) = delete;
  ~ByteReader();

  bool decompresses() const { return decompressor_ != nullptr; }
  /// Fills `out`, unless the file ends first, and returns the count. Throws an InputError if the
  /// file cannot be read, or its compressed data is corrupt or truncated.
  size_t read(std::span<char> out);

 private:
  /// False at the end of the file.
  bool refill();

  std::filesystem::path path_;
  std::ifstream file_;
  std::string block_;
  std::span<char> unread_;  // of block_
  std::unique_ptr<Decompressor> decompressor_;
  bool is_between_streams_ = false;
};

}  // namespace trainer
