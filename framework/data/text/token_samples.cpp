#include "framework/data/text/token_samples.h"

#include <algorithm>
#include <numeric>

#include <xxhash.h>

namespace trainer::data {
namespace {

constexpr int32_t kNoTarget = -1;

struct Sample {
  std::vector<int32_t> tokens, targets, positions;

  /// Appends the inputs of the `count` + 1 tokens at `first`, as one sequence.
  void append(const TokenStream& stream, int64_t first, int64_t count) {
    std::vector<int32_t> ids(count + 1);
    stream.read(first, ids);
    const std::vector<uint8_t> mask = stream.read_mask(first + 1, count);
    for (int32_t at = 0; at < count; ++at) {
      tokens.push_back(ids[at]);
      targets.push_back(mask.empty() || mask[at] != 0 ? ids[at + 1] : kNoTarget);
      positions.push_back(at);
    }
  }

  int64_t count_targets() const {
    return std::ssize(targets) - std::ranges::count(targets, kNoTarget);
  }
};

/// The fields that all samples of tokens have.
class TokenSamples : public Dataset {
 public:
  TokenSamples(int64_t seq_len, int64_t size, bool packed, int64_t sides)
      : seq_len_(seq_len), size_(size), packed_(packed), sides_(sides) {}

  int64_t size() const final { return size_; }
  int64_t seq_len() const final { return seq_len_; }
  bool is_packed() const final { return packed_; }
  int64_t max_length() const final { return sides_ * seq_len_; }
  std::vector<Field> fields() const final {
    std::vector<Field> all{{"tokens", DType::I32, {max_length()}},
                           {"targets", DType::I32, {max_length()}}};
    if (packed_) all.push_back({"positions", DType::I32, {max_length()}});
    return all;
  }

  void read(int64_t index, std::span<std::byte* const> out) const final {
    const Sample sample = sample_at(index);
    if (!packed_ && std::ssize(sample.tokens) < seq_len_) read_padding(out);
    std::ranges::copy(sample.tokens, row(out[0]));
    std::ranges::copy(sample.targets, row(out[1]));
    if (packed_) std::ranges::copy(sample.positions, row(out[2]));
  }

  void read_padding(std::span<std::byte* const> out) const final {
    std::fill_n(row(out[0]), seq_len_, 0);
    std::fill_n(row(out[1]), seq_len_, kNoTarget);
  }

 protected:
  virtual Sample sample_at(int64_t index) const = 0;

  void check_index(int64_t index) const {
    if (index < 0 || index >= size_) throw std::out_of_range("the data has no such sample");
  }

 private:
  static int32_t* row(std::byte* field) { return reinterpret_cast<int32_t*>(field); }

  int64_t seq_len_, size_;
  bool packed_;
  int64_t sides_;
};

class Windows final : public TokenSamples {
 public:
  Windows(const Tokenized& all, int64_t seq_len, int64_t size, bool packed)
      : TokenSamples(seq_len, size, packed, 1),
        stream_(all.stream()),
        documents_(all.documents()),
        has_masked_targets_(documents_ || stream_.has_mask()) {}

  int64_t length(int64_t index) const override {
    check_index(index);
    return std::min(seq_len(), stream_.size() - 1 - index * seq_len());
  }
  int64_t weight(int64_t index) const override {
    return has_masked_targets_ ? sample_at(index).count_targets() : length(index);
  }

 private:
  Sample sample_at(int64_t index) const override {
    const int64_t count = length(index);
    Sample sample;
    sample.append(stream_, index * seq_len(), count);
    if (!documents_) return sample;
    std::vector<bool> ends_document(count);
    if (documents_.by_table) {
      for (const int64_t before : stream_.document_starts(index * seq_len() + 1, count))
        ends_document[before] = true;
    }
    for (int32_t at = 0, position = 0; at < count; ++at) {
      sample.positions[at] = position++;
      if (!ends_document[at] && sample.tokens[at] != documents_.eos) continue;
      sample.targets[at] = kNoTarget;  // nothing in one document predicts the next
      position = 0;
    }
    return sample;
  }

  TokenStream stream_;
  DocumentRule documents_;
  bool has_masked_targets_;
};

class Examples final : public TokenSamples {
 public:
  Examples(const Tokenized& all, int64_t seq_len)
      : TokenSamples(seq_len, all.size(), true, all.sides()),
        all_(all),
        mean_length_(static_cast<double>(all.tokens() - std::ssize(all.examples())) /
                     static_cast<double>(std::max<int64_t>(all.size(), 1))) {}

  int64_t length(int64_t index) const override {
    return sum(index, &Example::tokens) - all_.sides();
  }
  double mean_length() const override { return mean_length_; }
  int64_t targets(int64_t index) const override { return sum(index, &Example::targets); }
  /// A preference pair is one term of the loss.
  int64_t weight(int64_t index) const override { return all_.sides() == 1 ? targets(index) : 1; }

  uint64_t key(int64_t index) const override {
    if (all_.sides() == 1) return 0;
    const Sample sample = sample_at(index);
    uint64_t hash = 0;
    for (const std::vector<int32_t>* ids : {&sample.tokens, &sample.targets, &sample.positions})
      hash = XXH64(ids->data(), std::span(*ids).size_bytes(), hash);
    return hash;
  }

 private:
  std::span<const Example> sides_of(int64_t index) const {
    check_index(index);
    return all_.examples().subspan(index * all_.sides(), all_.sides());
  }

  int64_t sum(int64_t index, int32_t Example::*field) const {
    int64_t total = 0;
    for (const Example& example : sides_of(index)) total += example.*field;
    return total;
  }

  Sample sample_at(int64_t index) const override {
    Sample sample;
    for (const Example& example : sides_of(index)) {
      const int64_t before = std::ssize(sample.tokens);
      sample.append(all_.stream(), example.start, example.tokens - 1);
      std::fill_n(sample.targets.begin() + before, example.first_target - 1, kNoTarget);
    }
    return sample;
  }

  Tokenized all_;
  double mean_length_;
};

class Placeholder final : public TokenSamples {
 public:
  using TokenSamples::TokenSamples;

  int64_t weight(int64_t /*index*/) const override { return seq_len(); }

 private:
  Sample sample_at(int64_t /*index*/) const override {
    const std::vector<int32_t> zeros(seq_len());
    return {zeros, zeros, zeros};
  }
};

}  // namespace

std::shared_ptr<const Dataset> cut_samples(const Tokenized& tokens, int64_t seq_len,
                                           Remainder remainder, bool packed) {
  if (tokens.has_examples()) return std::make_shared<Examples>(tokens, seq_len);
  const int64_t targets = std::max<int64_t>(tokens.size() - 1, 0);
  const int64_t size = remainder == Remainder::Pad ? ceil_div(targets, seq_len) : targets / seq_len;
  return std::make_shared<Windows>(tokens, seq_len, size, packed);
}

std::shared_ptr<const Dataset> placeholder_tokens(int64_t seq_len, int64_t samples, bool packed,
                                                  int64_t sides) {
  return std::make_shared<Placeholder>(seq_len, samples, packed, sides);
}

}  // namespace trainer::data
