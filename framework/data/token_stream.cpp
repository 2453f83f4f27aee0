#include "framework/data/token_stream.h"

#include <algorithm>
#include <bit>

#include <xxhash.h>

#include "framework/config/error.h"
#include "kernels/api/dtype.h"

namespace trainer::data {
namespace {

static_assert(std::endian::native == std::endian::little);

// Checkpoints store the probe's result, so these cannot change.
constexpr int64_t kProbes = 256;
constexpr int64_t kProbeTokens = 8192;

template <class Stored>
void copy_checked(const Shard& shard, int64_t first, int64_t vocab_size, std::span<int32_t> out) {
  const auto* start = static_cast<const Stored*>(shard.tokens.get());
  const std::span<const Stored> ids(start + first, out.size());
  const auto beyond = std::ranges::find_if(ids, [=](int64_t id) { return id >= vocab_size; });
  if (beyond != ids.end()) {
    reject(
        "{}: token {} (counted from 0) has the id {}, beyond the vocabulary of {}. Use the "
        "tokenizer that belongs to this model, or raise model.vocab_size.",
        shard.file.string(), &*beyond - start, *beyond, vocab_size);
  }
  std::ranges::copy(ids, out.begin());
}

}  // namespace

Shard Shard::holding(std::filesystem::path file, std::vector<int32_t> ids) {
  const auto held = std::make_shared<const std::vector<int32_t>>(std::move(ids));
  return {std::move(file), {held, held->data()}, std::ssize(*held), sizeof(int32_t)};
}

TokenStream::TokenStream(std::vector<Shard> shards, int64_t vocab_size)
    : shards_(std::move(shards)), vocab_size_(vocab_size) {
  for (const Shard& shard : shards_) ends_.push_back(size_ += shard.count);
}

TokenStream TokenStream::slice(int64_t first, int64_t count) const {
  TokenStream part = *this;
  part.first_ += first;
  part.size_ = count;
  return part;
}

void TokenStream::read(int64_t first, std::span<int32_t> out) const {
  if (first < 0 || first + std::ssize(out) > size_) {
    throw std::out_of_range("a read beyond the end of the tokens");
  }
  for (int64_t at = first_ + first; !out.empty();) {
    const auto which = std::ranges::upper_bound(ends_, at) - ends_.begin();
    const Shard& shard = shards_[which];
    const int64_t left = ends_[which] - at;
    const int64_t count = std::min<int64_t>(left, std::ssize(out));
    const auto copy = shard.bytes_per_token == 2 ? copy_checked<uint16_t> : copy_checked<uint32_t>;
    copy(shard, shard.count - left, vocab_size_, out.first(count));
    out = out.subspan(count);
    at += count;
  }
}

uint64_t TokenStream::probe() const {
  const int64_t probes = std::min(kProbes, ceil_div(size_, kProbeTokens));
  std::vector<int32_t> ids(std::min(kProbeTokens, size_));
  uint64_t hash = size_;
  for (int64_t probe = 0; probe < probes; ++probe) {
    read(probe == 0 ? 0 : (size_ - kProbeTokens) * probe / (probes - 1), ids);
    hash = XXH64(ids.data(), std::span(ids).size_bytes(), hash);
  }
  return hash;
}

}  // namespace trainer::data
