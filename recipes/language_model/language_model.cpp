#include "recipes/language_model/language_model.h"

#include <algorithm>
#include <numeric>

#include "framework/data/simple_tokenizers.h"
#include "framework/data/tokens.h"

namespace trainer::recipes {
namespace {

int32_t sample(std::span<const float> logits, double temperature, Random128 random) {
  const auto best = std::max_element(logits.begin(), logits.end());
  if (temperature == 0) return static_cast<int32_t>(best - logits.begin());
  std::vector<double> cumulative(logits.size());
  std::transform_inclusive_scan(
      logits.begin(), logits.end(), cumulative.begin(), std::plus<>(),
      [&](float logit) { return std::exp((logit - *best) / temperature); });
  const double drawn = std::ldexp(random.x, -32) * cumulative.back();
  return static_cast<int32_t>(std::upper_bound(cumulative.begin(), cumulative.end() - 1, drawn) -
                              cumulative.begin());
}

}  // namespace

void LanguageModel::declare_vocabulary(config::Section model) {
  model.add("vocab_size", vocab_size_, "Rows of the embedding; null takes the tokenizer's size")
      .at_least(1)
      .at_most(1 << 24);
}

void LanguageModel::require_setting(const config::Node& pretrained, const std::string& key,
                                    const config::Node& implemented) {
  const config::Node* value = pretrained.find(key);
  if (!value || *value == implemented) return;
  reject("{}: {} is {}, which is not implemented; only models with {} can be loaded",
         value->origin(), key, value->text(), implemented.text());
}

void LanguageModel::restore_preprocessor(const std::string& saved) {
  if (!saved.empty()) tokenizer_ = data::Tokenizer::restore(saved);
}

std::string LanguageModel::preprocessor() const {
  return tokenizer_ ? tokenizer_->serialize() : "";
}

data::Splits LanguageModel::open_data(const data::Options& options, engine::DataUse use) {
  const ContextLimit limit = context_limit();
  seq_len_ = options.seq_len.value_or(std::min<int64_t>(limit.tokens, 1024));
  if (seq_len_ > limit.tokens) {
    reject("data.seq_len is {}, but the model has {} positions (model.{}); lower data.seq_len",
           seq_len_, limit.tokens, limit.key);
  }
  data::Splits splits;
  if (!tokenizer_ && options.tokenizer == "bytes")
    tokenizer_ = std::make_shared<data::ByteTokenizer>();
  // Even a plan must read the text, if nothing else tells the vocabulary.
  if (use != engine::DataUse::Placeholder ||
      (!vocab_size_ && !tokenizer_ && !options.path.empty())) {
    auto opened = data::open_tokens(
        options, {seq_len_, vocab_size_, tokenizer_, use == engine::DataUse::Train});
    splits = std::move(opened.splits);
    tokenizer_ = std::move(opened.tokenizer);
  }
  if (use == engine::DataUse::Placeholder) splits = {data::placeholder_tokens(seq_len_, 1)};
  if (!vocab_size_ && !tokenizer_)
    reject("model.vocab_size: there is no tokenizer to take it from; set it");
  if (!vocab_size_) vocab_size_ = tokenizer_->vocab_size();
  return splits;
}

void LanguageModel::check_generation(const engine::GenerateOptions& options) const {
  if (!tokenizer_)
    reject(
        "generating text takes a tokenizer, and this model has none; it needs a run with "
        "data.tokenizer=bytes or chars");
  if (options.prompt.empty()) reject("generate.prompt is empty; give it some text");
  try {
    for (const int32_t id : tokenizer_->encode(options.prompt)) {
      if (id >= vocab_size())
        reject("token {} is beyond the model's vocabulary of {}; leave it out", id, vocab_size());
    }
  } catch (const InputError& error) {
    reject("generate.prompt: {}", error.what());
  }
}

void LanguageModel::generate(const engine::Generation& generation) const {
  std::vector<int32_t> ids = tokenizer_->encode(generation.options.prompt);
  const uint64_t key = random_key(generation.seed, "generate");
  for (int64_t made = 0; made < generation.options.max_new_tokens; ++made) {
    const int64_t window = std::min(seq_len_, std::ssize(ids));
    const Tensor tokens = generation.device.empty(DType::I32, {1, window});
    generation.device.write(tokens, &ids[ids.size() - window]);
    std::vector<float> logits = generation.predict({{"tokens", tokens}}, window);
    logits.resize(std::min(vocab_size(), tokenizer_->vocab_size()));
    ids.push_back(sample(logits, generation.options.temperature,
                         philox(key, {static_cast<uint32_t>(made), 0, 0, 0})));
    generation.print(tokenizer_->decode({&ids.back(), 1}));
  }
}

}  // namespace trainer::recipes
