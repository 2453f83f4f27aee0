#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <vector>

#include "framework/base/bytes.h"

namespace trainer::data {

/// Tokens of one file, as little-endian unsigned integers.
struct Shard {
  std::filesystem::path file;
  Bytes tokens;
  int64_t bytes_per_token;
  int64_t tokens_before = 0;  ///< In the file, for messages.
  Bytes mask;  ///< A byte for each token, which is 0 if it is no target. Without it, all are.
  /// The int64 places at which documents start, in order, of which the first token's is
  /// `documents_origin`. Shards may share them. Token files have none.
  Bytes documents;
  int64_t documents_origin = 0;

  int64_t count() const { return tokens.size / bytes_per_token; }
};

/// As a shard holds them.
std::string pack_ids(std::span<const int32_t> ids, int64_t bytes_per_token);

/// Passes on all of a shard's ids a block at a time, checked as TokenStream::read does, and leaves
/// none of its pages in this process's memory.
void scan(const Shard& shard, int64_t vocab_size,
          const std::function<void(std::span<const int32_t>)>& visit);

/// The tokens of several files, end to end. Copies share them, and any thread may read.
class TokenStream {
 public:
  TokenStream(std::vector<Shard> shards, int64_t vocab_size);

  int64_t size() const { return size_; }
  TokenStream slice(int64_t first, int64_t count) const;

  /// Throws an InputError with the file and position of an id beyond the vocabulary.
  void read(int64_t first, std::span<int32_t> out) const;
  /// Empty if none of these tokens has a mask.
  std::vector<uint8_t> read_mask(int64_t first, int64_t count) const;
  /// Those among these tokens, counted from `first`, in order.
  std::vector<int64_t> document_starts(int64_t first, int64_t count) const;
  /// As `read_mask`, for a pass from first to last that leaves few of the mask's pages in memory.
  std::vector<uint8_t> scan_mask(int64_t first, int64_t count) const;
  bool has_mask() const;

 private:
  /// Calls `visit` with each shard's part of a range: its first token there, its first in the
  /// range, and its count.
  void for_each_part(
      int64_t first, int64_t count,
      const std::function<void(const Shard&, int64_t, int64_t, int64_t)>& visit) const;

  std::vector<Shard> shards_;
  std::vector<int64_t> ends_;  ///< Of each shard, in the unsliced stream.
  int64_t vocab_size_;
  int64_t first_ = 0;
  int64_t size_ = 0;
};

}  // namespace trainer::data
