#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

namespace trainer {

/// One interface to zlib, zstd, liblzma and libbz2. They are called directly because the usual
/// wrappers let a truncated stream or a wrong checksum pass for the end of the data.
class Decompressor {
 public:
  enum class State : uint8_t { Running, Ended, Corrupt };

  /// Null unless `start` has the signature of one of the four formats.
  static std::unique_ptr<Decompressor> for_stream(std::string_view start);

  Decompressor() = default;
  Decompressor(const Decompressor&) = delete;
  Decompressor& operator=(const Decompressor&) = delete;
  virtual ~Decompressor() = default;

  virtual std::string_view name() const = 0;
  /// Moves `in` and `out` past what it has used of them. After Ended, it reads another stream.
  virtual State run(std::span<char>& in, std::span<char>& out) = 0;
};

}  // namespace trainer
