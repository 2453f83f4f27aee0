#include "recipes/language_model/language_model.h"

#include <algorithm>

#include "framework/config/yaml.h"
#include "framework/data/text/text_tokens.h"
#include "framework/data/text/tokens.h"
#include "framework/tokenizer/bpe/export_files.h"
#include "framework/tokenizer/simple_tokenizers.h"
#include "framework/tokenizer/token_ids.h"
#include "recipes/language_model/sampling.h"

namespace trainer::recipes {
namespace {

class Perplexity final : public Scorer {
 public:
  std::vector<Score> scores(double loss) const override { return {{"perplexity", std::exp(loss)}}; }
};

}  // namespace

std::unique_ptr<Scorer> LanguageModel::scorer() const { return std::make_unique<Perplexity>(); }

void LanguageModel::declare_vocabulary(config::Section model) {
  model
      .add("vocab_size", vocab_size_,
           "Rows of the embedding; null takes the tokenizer's size, and more than a pretrained "
           "model's adds rows")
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

void LanguageModel::translate(config::Node& pretrained) const {
  require_setting(pretrained, "is_causal", true);
  if (const config::Node* method = pretrained.find("quantization_config");
      method && !method->is_null()) {
    reject(
        "{}: quantization_config is set, and quantized weights are not implemented; use the "
        "model's fp32, fp16 or bf16 edition",
        method->origin());
  }
  translate_family(pretrained);
}

void LanguageModel::assume(config::Node& pretrained, const config::Node::Map& defaults) {
  for (const auto& [key, value] : defaults) {
    if (!pretrained.find(key)) pretrained.set(key, value);
  }
}

void LanguageModel::restore_preprocessor(const std::string& saved) {
  if (!saved.empty()) tokenizer_ = tokenizer::Tokenizer::restore(saved);
}

void LanguageModel::read_preprocessor(const data::Options& options, const ReadFile& read,
                                      const std::string& source) {
  if (options.tokenizer != "auto") return;
  std::optional<std::string> pipeline = read("tokenizer.json");
  if (!pipeline) return;
  tokenizer::TokenizerFiles files{{"tokenizer.json", std::move(*pipeline)}};
  for (const char* name : tokenizer::kTokenizerCompanions) {
    if (auto text = read(name)) files[name] = std::move(*text);
  }
  tokenizer_ = tokenizer::Tokenizer::from_files(std::move(files), source);
}

std::string LanguageModel::preprocessor() const {
  return tokenizer_ ? tokenizer_->serialize() : "";
}

data::Splits LanguageModel::open_data(const data::Options& options, DataUse use) {
  const ContextLimit limit = context_limit();
  seq_len_ = options.seq_len.value_or(std::min<int64_t>(limit.tokens, 1024));
  if (seq_len_ > limit.tokens) {
    reject("data.seq_len is {}, but the model has {} positions (model.{}); lower data.seq_len",
           seq_len_, limit.tokens, limit.key);
  }
  generation_stop_ids_ = options.generation_stop_ids;
  data::Splits splits;
  if (!tokenizer_ && options.tokenizer == "bytes")
    tokenizer_ = std::make_shared<tokenizer::ByteTokenizer>();
  if (!tokenizer_ && use == DataUse::Placeholder && options.tokenizer_is_path()) {
    const std::filesystem::path path = options.tokenizer_path();
    tokenizer_ =
        tokenizer::Tokenizer::from_path(is_directory(path) ? path / "tokenizer.json" : path);
  }
  // Even a plan must read the text, if nothing else tells the vocabulary.
  if (use != DataUse::Placeholder || (!vocab_size_ && !tokenizer_ && !options.path.empty())) {
    auto opened =
        data::open_tokens(options, {seq_len_, vocab_size_, tokenizer_, use == DataUse::Train});
    splits = std::move(opened.splits);
    tokenizer_ = std::move(opened.tokenizer);
  }
  if (use == DataUse::Placeholder) splits = {data::placeholder_tokens(seq_len_, 1)};
  if (!vocab_size_ && !tokenizer_)
    reject("model.vocab_size: there is no tokenizer to take it from; set it");
  if (!vocab_size_) vocab_size_ = tokenizer_->vocab_size();
  return splits;
}

void LanguageModel::check_generation(const GenerateOptions& options) const {
  if (!tokenizer_)
    reject(
        "generating text takes a tokenizer, and this model has none; set data.tokenizer to the "
        "path of its tokenizer.json");
  if (!options.input.empty() || options.logits)
    reject("generate.input and generate.logits are not for language models; use generate.prompt");
  if (options.prompt.empty()) reject("generate.prompt is empty; give it some text");
  try {
    const std::vector<int32_t> ids = tokenizer_->encode_prompt(options.prompt);
    if (ids.empty()) reject("the tokenizer makes no token of it; give it other text");
    for (const int32_t id : ids) {
      if (id >= vocab_size())
        reject("token {} is beyond the model's vocabulary of {}; leave it out", id, vocab_size());
    }
  } catch (const InputError& error) {
    reject("generate.prompt: {}", error.what());
  }
}

void LanguageModel::generate(const Generation& generation) const {
  std::vector<int32_t> ids = tokenizer_->encode_prompt(generation.options.prompt);
  // Weights that began with us have learned no position beyond their samples'.
  const int64_t context = generation.is_pretrained ? context_limit().tokens : seq_len_;
  const uint64_t key = random_key(generation.seed, "generate");
  const std::vector<int32_t> stop_ids = data::stop_ids_of(*tokenizer_, generation_stop_ids_);
  const int64_t most = generation.options.max_new_tokens;
  const int64_t prompt = std::ssize(ids);
  if (prompt <= context) generation.start_sequence(prompt + std::min(most - 1, context - prompt));
  for (int64_t made = 0; made < most; ++made) {
    int64_t unseen = made == 0 ? prompt : 1;
    if (std::ssize(ids) > context) {
      // Every token now has a new position and less before it, so nothing kept is of use.
      generation.start_sequence(0);
      unseen = context;
    }
    const Tensor tokens = generation.device.empty(DType::I32, {1, unseen});
    generation.device.write(tokens, &ids[ids.size() - unseen]);
    std::vector<float> logits = generation.predict({{"tokens", tokens}}, unseen);
    logits.resize(std::min(vocab_size(), tokenizer_->vocab_size()));
    const Random128 random = philox(key, {static_cast<uint32_t>(made), 0, 0, 0});
    ids.push_back(sample(logits, generation.options, std::ldexp(random.x, -32)));
    if (std::ranges::count(stop_ids, ids.back()) > 0) return;
    generation.print(tokenizer_->decode_next(ids.back()));
  }
}

void LanguageModel::export_tokenizer(Exported& exported) const {
  config::Node& config = exported.config;
  // Without a config.json of its own, the tokenizer is not the one that the model's ids speak of.
  const auto file = exported.files.find("config.json");
  const config::Node own = config::parse_json(file == exported.files.end() ? "{}" : file->second,
                                              "the tokenizer's config.json");
  for (const char* key : {"bos_token_id", "eos_token_id"}) {
    if (own.child(key) || file == exported.files.end())
      config.set(key, own.child(key) ? *own.child(key) : config::Node());
  }
  std::vector<int32_t> stop_ids;
  try {
    stop_ids = data::stop_ids_of(*tokenizer_, generation_stop_ids_);
  } catch (const InputError&) {
    return;  // No text was tokenized with files that cannot be read, so they go out as they came.
  }
  const std::vector<int64_t> listed = tokenizer::token_ids_in(config, "eos_token_id");
  if (std::ranges::any_of(stop_ids,
                          [&](int32_t id) { return std::ranges::count(listed, id) == 0; })) {
    config.set("eos_token_id", stop_ids.size() == 1
                                   ? config::Node(stop_ids[0])
                                   : config::Node::list({stop_ids.begin(), stop_ids.end()}));
  }
  const config::Node* bos = config.child("bos_token_id");
  exported.files = tokenizer::bpe::files_for_transformers(
      std::move(exported.files), config.child("model_type")->text(),
      stop_ids.empty() ? std::nullopt : std::optional(stop_ids[0]),
      bos && bos->is_number() ? std::optional(bos->integer()) : std::nullopt);
}

Exported LanguageModel::to_transformers(config::Node config, bool is_pretrained) const {
  Exported exported{std::move(config)};
  if (!is_pretrained) {
    // Left out, these would be the ids of the family's first tokenizer.
    exported.config.set("bos_token_id", {});
    exported.config.set("eos_token_id", {});
  }
  if (tokenizer_) exported.files = tokenizer_->files();
  if (!exported.files.empty()) export_tokenizer(exported);
  exported.files.erase("config.json");
  exported.model = respell(exported.config);
  return exported;
}

}  // namespace trainer::recipes
