#include "framework/data/token_samples.h"

#include <algorithm>
#include <stdexcept>

#include "framework/data/tokens.h"

namespace trainer::data {
namespace {

constexpr int32_t kNoTarget = -1;

/// The fields that all samples of tokens have.
class TokenSamples : public Dataset {
 public:
  TokenSamples(int64_t seq_len, int64_t size) : seq_len_(seq_len), size_(size) {}

  int64_t size() const final { return size_; }
  int64_t seq_len() const final { return seq_len_; }
  std::vector<Field> fields() const final {
    return {{"tokens", DType::I32, {seq_len_}}, {"targets", DType::I32, {seq_len_}}};
  }
  void read_padding(std::span<std::byte* const> out) const final {
    std::ranges::fill(tokens(out), 0);
    std::ranges::fill(targets(out), kNoTarget);
  }

 protected:
  std::span<int32_t> tokens(std::span<std::byte* const> out) const { return row(out[0]); }
  std::span<int32_t> targets(std::span<std::byte* const> out) const { return row(out[1]); }

 private:
  std::span<int32_t> row(std::byte* field) const {
    return {reinterpret_cast<int32_t*>(field), static_cast<size_t>(seq_len_)};
  }

  int64_t seq_len_;
  int64_t size_;
};

class Windows final : public TokenSamples {
 public:
  Windows(TokenStream stream, int64_t seq_len, int64_t size)
      : TokenSamples(seq_len, size), stream_(std::move(stream)) {}

  int64_t weight(int64_t index) const override {
    if (index < 0 || index >= size()) throw std::out_of_range("the data has no such sample");
    return std::min(seq_len(), stream_.size() - 1 - index * seq_len());
  }
  void read(int64_t index, std::span<std::byte* const> out) const override {
    const int64_t count = weight(index);
    if (count < seq_len()) read_padding(out);
    stream_.read(index * seq_len(), tokens(out).first(count));
    stream_.read(index * seq_len() + 1, targets(out).first(count));
  }

 private:
  TokenStream stream_;
};

class Examples final : public TokenSamples {
 public:
  Examples(TokenStream stream, std::vector<Example> examples, int64_t seq_len)
      : TokenSamples(seq_len, std::ssize(examples)),
        stream_(std::move(stream)),
        examples_(std::move(examples)) {
    for (const Example& example : examples_) starts_.push_back(starts_.back() + example.tokens);
  }

  int64_t weight(int64_t index) const override {
    const Example& example = examples_.at(index);
    return example.tokens - example.first_target;
  }
  void read(int64_t index, std::span<std::byte* const> out) const override {
    const auto [count, first_target] = examples_.at(index);
    read_padding(out);
    stream_.read(starts_[index], tokens(out).first(count - 1));
    stream_.read(starts_[index] + first_target,
                 targets(out).subspan(first_target - 1, weight(index)));
  }

 private:
  TokenStream stream_;
  std::vector<Example> examples_;
  std::vector<int64_t> starts_{0};
};

class Placeholder final : public TokenSamples {
 public:
  using TokenSamples::TokenSamples;

  int64_t weight(int64_t /*index*/) const override { return seq_len(); }
  void read(int64_t /*index*/, std::span<std::byte* const> out) const override {
    std::ranges::fill(tokens(out), 0);
    std::ranges::fill(targets(out), 0);
  }
};

}  // namespace

std::shared_ptr<const Dataset> cut_samples(Tokenized tokens, int64_t seq_len, Remainder remainder) {
  TokenStream& stream = tokens.stream;
  if (tokens.examples) {
    return std::make_shared<Examples>(std::move(stream), std::move(*tokens.examples), seq_len);
  }
  const int64_t targets = std::max<int64_t>(stream.size() - 1, 0);
  const int64_t size = remainder == Remainder::Pad ? ceil_div(targets, seq_len) : targets / seq_len;
  return std::make_shared<Windows>(std::move(stream), seq_len, size);
}

std::shared_ptr<const Dataset> placeholder_tokens(int64_t seq_len, int64_t samples) {
  return std::make_shared<Placeholder>(seq_len, samples);
}

}  // namespace trainer::data
