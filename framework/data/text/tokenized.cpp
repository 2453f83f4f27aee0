#include "framework/data/text/tokenized.h"

#include <algorithm>
#include <array>
#include <numeric>

#include <fmt/core.h>
#include <xxhash.h>

#include "kernels/api/dtype.h"

namespace trainer::data {
namespace {

// Checkpoints store the probe's result, so these cannot change.
constexpr int64_t kProbes = 256;
constexpr int64_t kProbeTokens = 8192;

/// Reads the examples' tokens as if they lay end to end. No read may start before the one before.
class ExampleReader {
 public:
  explicit ExampleReader(const Tokenized& tokens)
      : stream_(tokens.stream()), example_(tokens.examples().begin()) {}

  void read(int64_t first, std::span<int32_t> out) {
    while (passed_ + example_->tokens <= first) passed_ += (example_++)->tokens;
    int64_t skipped = first - passed_;
    for (auto example = example_; !out.empty(); ++example, skipped = 0) {
      const int64_t count = std::min<int64_t>(example->tokens - skipped, std::ssize(out));
      stream_.read(example->start + skipped, out.first(count));
      out = out.subspan(count);
    }
  }

 private:
  const TokenStream& stream_;
  std::span<const Example>::iterator example_;
  int64_t passed_ = 0;
};

uint64_t hash_of_bounds(std::span<const Example> examples, uint64_t seed) {
  const std::unique_ptr<XXH64_state_t, decltype(&XXH64_freeState)> state(XXH64_createState(),
                                                                         XXH64_freeState);
  if (!state) throw std::bad_alloc();
  XXH64_reset(state.get(), seed);
  for (const Example& example : examples) {
    const std::array<int64_t, 2> bounds{example.tokens, example.first_target};
    XXH64_update(state.get(), bounds.data(), sizeof bounds);
  }
  return XXH64_digest(state.get());
}

}  // namespace

Tokenized::Tokenized(StoredTokens stored, int64_t vocab_size, int64_t seq_len)
    : stream_(std::move(stored.shards), vocab_size), note_(std::move(stored.note)) {
  if (stored.pairs.empty()) return;
  struct {
    int64_t records = 0, cut = 0, longest = 0, targets = 0;
  } counts;
  for (const Bytes& pairs : stored.pairs) counts.records += pairs.count_of<Pair>();
  std::vector<Example> examples;
  examples.reserve(counts.records);
  int64_t end = 0;
  for (const Bytes& pairs : stored.pairs) {
    for (int64_t at = 0; at < pairs.count_of<Pair>(); ++at) {
      const auto pair = pairs.at<Pair>(at);
      const int64_t kept = std::min(pair.tokens, seq_len + 1);
      counts.longest = std::max(counts.longest, pair.tokens);
      end += pair.tokens;
      if (pair.first_target() >= kept) continue;
      counts.cut += kept < pair.tokens ? 1 : 0;
      counts.targets += kept - pair.first_target();
      examples.push_back({end - pair.tokens, static_cast<int32_t>(kept),
                          static_cast<int32_t>(pair.first_target())});
    }
  }
  table_ = std::make_shared<const std::vector<Example>>(std::move(examples));
  examples_ = *table_;
  note_ = fmt::format(
      "{} records, one to a sample, with {} target tokens; {} truncated at data.seq_len={}; {} "
      "left out with no target within it; the longest needs {}",
      size(), counts.targets, counts.cut, seq_len, counts.records - size(),
      std::max<int64_t>(counts.longest - 1, 0));
}

int64_t Tokenized::tokens() const {
  if (!has_examples()) return stream_.size();
  return std::transform_reduce(examples_.begin(), examples_.end(), int64_t{0}, std::plus<>(),
                               [](const Example& example) -> int64_t { return example.tokens; });
}

Tokenized Tokenized::slice(int64_t first, int64_t count) const {
  Tokenized part = *this;
  if (has_examples()) {
    part.examples_ = examples_.subspan(first, count);
  } else {
    part.stream_ = stream_.slice(first, count);
  }
  return part;
}

uint64_t Tokenized::probe() const {
  const int64_t count = tokens();
  const int64_t probes = std::min(kProbes, ceil_div(count, kProbeTokens));
  std::vector<int32_t> ids(std::min(kProbeTokens, count));
  ExampleReader reader(*this);
  uint64_t hash = count;
  for (int64_t probe = 0; probe < probes; ++probe) {
    const int64_t first = probe == 0 ? 0 : (count - kProbeTokens) * probe / (probes - 1);
    has_examples() ? reader.read(first, ids) : stream_.read(first, ids);
    hash = XXH64(ids.data(), std::span(ids).size_bytes(), hash);
  }
  return has_examples() ? hash_of_bounds(examples_, hash) : hash;
}

}  // namespace trainer::data
