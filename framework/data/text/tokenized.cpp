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

/// With 1 for every target, however a file spells it.
std::vector<uint8_t> plain_mask(const TokenStream& stream, int64_t first, int64_t count) {
  std::vector<uint8_t> mask = stream.scan_mask(first, count);
  for (uint8_t& flag : mask) flag = flag != 0 ? 1 : 0;
  return mask;
}

/// What a sample keeps of the record at `start`. It may have no targets.
Example example_of(const TokenStream& stream, int64_t start, const Pair& pair, int64_t seq_len) {
  const int64_t kept = std::min(pair.tokens, seq_len + 1);
  int64_t first = std::min(pair.first_target(), kept);
  int64_t targets = kept - first;
  if (std::vector<uint8_t> mask = plain_mask(stream, start, pair.tokens); !mask.empty()) {
    mask.resize(kept);
    first = std::find(mask.begin() + 1, mask.end(), 1) - mask.begin();
    targets = std::count(mask.begin() + 1, mask.end(), 1);
  }
  return {start, static_cast<int32_t>(kept), static_cast<int32_t>(first),
          static_cast<int32_t>(targets)};
}

uint64_t hash_of_bounds(const TokenStream& stream, std::span<const Example> examples,
                        uint64_t seed) {
  const std::unique_ptr<XXH64_state_t, decltype(&XXH64_freeState)> state(XXH64_createState(),
                                                                         XXH64_freeState);
  if (!state) throw std::bad_alloc();
  XXH64_reset(state.get(), seed);
  for (const Example& example : examples) {
    const std::array<int64_t, 2> bounds{example.tokens, example.first_target};
    XXH64_update(state.get(), bounds.data(), sizeof bounds);
    if (example.targets == example.tokens - example.first_target) continue;
    const auto mask = plain_mask(stream, example.start + 1, example.tokens - 1);
    XXH64_update(state.get(), mask.data(), mask.size());
  }
  return XXH64_digest(state.get());
}

}  // namespace

int64_t StoredTokens::longest_record() const {
  int64_t longest = 0;
  for (const Bytes& table : pairs) {
    for (int64_t at = 0; at < table.count_of<Pair>(); ++at)
      longest = std::max(longest, table.at<Pair>(at).tokens - 1);
  }
  return longest;
}

Tokenized::Tokenized(StoredTokens stored, int64_t vocab_size, int64_t seq_len,
                     DocumentRule documents)
    : stream_(std::move(stored.shards), vocab_size),
      sides_(stored.are_preferences ? 2 : 1),
      longest_record_(stored.longest_record()),
      documents_(documents),
      note_(std::move(stored.note)) {
  if (stored.pairs.empty()) return;
  struct {
    int64_t records = 0, truncated = 0, targets = 0;
  } counts;
  for (const Bytes& pairs : stored.pairs) counts.records += pairs.count_of<Pair>() / sides_;
  std::vector<Example> examples;
  examples.reserve(counts.records * sides_);
  int64_t end = 0;
  for (const Bytes& pairs : stored.pairs) {
    for (int64_t at = 0; at < pairs.count_of<Pair>(); at += sides_) {
      bool is_truncated = false;
      for (int64_t side = 0; side < sides_; ++side) {
        const auto pair = pairs.at<Pair>(at + side);
        examples.push_back(example_of(stream_, end, pair, seq_len));
        is_truncated |= examples.back().tokens < pair.tokens;
        end += pair.tokens;
      }
      const std::span<const Example> added = std::span(examples).last(sides_);
      if (std::ranges::count(added, 0, &Example::targets) > 0) {
        examples.resize(examples.size() - sides_);
        continue;
      }
      counts.truncated += is_truncated ? 1 : 0;
      for (const Example& example : added) counts.targets += example.targets;
    }
  }
  table_ = std::make_shared<const std::vector<Example>>(std::move(examples));
  examples_ = *table_;
  note_ = fmt::format(
      "{} {}, with {} target tokens; {} truncated at data.seq_len={}; {} left out with no target "
      "within it; the longest needs {}",
      size(),
      stored.are_preferences     ? "preference pairs"
      : stored.are_conversations ? "conversations"
                                 : "records",
      counts.targets, counts.truncated, seq_len, counts.records - size(), longest_record_);
}

int64_t Tokenized::tokens() const {
  if (!has_examples()) return stream_.size();
  return std::transform_reduce(examples_.begin(), examples_.end(), int64_t{0}, std::plus<>(),
                               [](const Example& example) -> int64_t { return example.tokens; });
}

Tokenized Tokenized::slice(int64_t first, int64_t count) const {
  Tokenized part = *this;
  if (has_examples()) {
    part.examples_ = examples_.subspan(first * sides_, count * sides_);
  } else {
    part.stream_ = stream_.slice(first, count);
  }
  return part;
}

uint64_t Tokenized::hash_of_structure(int64_t first, int64_t count, uint64_t seed) const {
  const std::vector<uint8_t> mask = plain_mask(stream_, first, count);
  if (std::ranges::count(mask, 0) > 0) seed = XXH64(mask.data(), mask.size(), seed);
  if (!documents_.by_table) return seed;
  std::vector<int64_t> starts = stream_.document_starts(first, count);
  std::erase(starts, 0);
  return starts.empty() ? seed : XXH64(starts.data(), std::span(starts).size_bytes(), seed);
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
    if (!has_examples()) hash = hash_of_structure(first, std::ssize(ids), hash);
  }
  return has_examples() ? hash_of_bounds(stream_, examples_, hash) : hash;
}

}  // namespace trainer::data
