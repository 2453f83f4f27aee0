#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <vector>

namespace trainer::data {

/// The tokens of one file, as little-endian unsigned integers.
struct Shard {
  std::filesystem::path file;
  std::shared_ptr<const void> tokens;
  int64_t count = 0;
  int64_t bytes_per_token = 0;

  static Shard holding(std::filesystem::path file, std::vector<int32_t> ids);
};

/// The tokens of several files, end to end. Copies share them, and any thread may read.
class TokenStream {
 public:
  TokenStream(std::vector<Shard> shards, int64_t vocab_size);

  int64_t size() const { return size_; }
  TokenStream slice(int64_t first, int64_t count) const;

  /// Throws an InputError with the file and position of an id beyond the vocabulary.
  void read(int64_t first, std::span<int32_t> out) const;

  /// A hash of the size and of at most 2^21 tokens, spread from the first to the last, which it
  /// checks as `read` does. It does not depend on how files divide or store the tokens.
  uint64_t probe() const;

 private:
  std::vector<Shard> shards_;
  std::vector<int64_t> ends_;  ///< Of each shard, in the unsliced stream.
  int64_t vocab_size_;
  int64_t first_ = 0;
  int64_t size_ = 0;
};

}  // namespace trainer::data
