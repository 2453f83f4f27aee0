#include "recipes/language_model/text_task.h"

#include <algorithm>
#include <cmath>

#include "framework/config/yaml.h"
#include "framework/data/text/text_tokens.h"
#include "framework/data/text/token_samples.h"
#include "framework/data/text/tokens.h"
#include "framework/objectives/objectives.h"
#include "framework/tokenizer/bpe/export_files.h"
#include "framework/tokenizer/simple_tokenizers.h"
#include "framework/tokenizer/token_ids.h"
#include "recipes/language_model/text_generator.h"

namespace trainer::recipes {
namespace {

// Names in checkpoints.
constexpr const char* kChatTemplate = "chat_template";
constexpr const char* kConversations = "trained_on_conversations";

class Perplexity final : public Scorer {
 public:
  std::vector<Score> scores(double loss) const override { return {{"perplexity", std::exp(loss)}}; }
};

/// Null if there is no tokenizer.json.
std::shared_ptr<const tokenizer::Tokenizer> read_tokenizer(const ReadFile& read,
                                                           const std::string& source) {
  std::optional<std::string> pipeline = read("tokenizer.json");
  if (!pipeline) return nullptr;
  tokenizer::TokenizerFiles files{{"tokenizer.json", std::move(*pipeline)}};
  for (const char* name : tokenizer::kTokenizerCompanions) {
    if (auto text = read(name)) files[name] = std::move(*text);
  }
  return tokenizer::Tokenizer::from_files(std::move(files), source);
}

}  // namespace

bool TextTask::plan_reads_data(const data::Options& options) const {
  return data::survey_tokens(options).has_records;
}

void TextTask::inherit(const data::Options& options, const Inheritance& inheritance) {
  const std::string saved = inheritance.saved("preprocessor");
  if (!saved.empty()) tokenizer_ = tokenizer::Tokenizer::restore(saved);
  if (options.tokenizer != "auto" && !inheritance.resuming) {
    if (!saved.empty() || (inheritance.read && inheritance.read("tokenizer.json")))
      replaced_tokenizer_ = saved;
    return;
  }
  chat_template_ = inheritance.saved(kChatTemplate);
  knows_conversations_ =
      inheritance.checkpoint && inheritance.checkpoint->counters.contains(kConversations);
  if (options.tokenizer != "auto") return;
  if (inheritance.read) tokenizer_ = read_tokenizer(inheritance.read, inheritance.source);
  // Release 0.1 did not read or store added_tokens.json, so only the model's folder can tell.
  if (tokenizer_ && inheritance.read_original && inheritance.read_original("added_tokens.json")) {
    if (auto complete = read_tokenizer(inheritance.read_original, inheritance.source))
      tokenizer_ = std::move(complete);
  }
}

int64_t TextTask::default_seq_len() const {
  return std::min<int64_t>(context_limit_().tokens, 1024);
}

void TextTask::resume(config::Node& saved, data::Options& options) {
  // Release 0.1 had no document mask, and gave records the automatic length of a stream.
  if (!saved.find("data.document_mask")) {
    saved.set("data.document_mask", false);
    if (const config::Node* length = saved.find("data.seq_len"); !length || !length->is_number())
      saved.set("data.seq_len", default_seq_len());
  }
  const config::Node mask = *saved.find("data.document_mask");
  if (!options.document_mask && mask.kind() == config::Node::Kind::Bool)
    options.document_mask = mask.boolean();
  const config::Node* length = saved.find("data.seq_len");
  if (!options.seq_len && mask == config::Node(false) && length &&
      *length == config::Node(default_seq_len()))
    options.seq_len = default_seq_len();
  if (const config::Node* file = saved.find("data.chat_template"))
    file_of_chat_template_ = file->text();
  const config::Node* date = saved.find("data.chat_date");
  if (!options.chat_date && date && !date->is_null() && date->text() != "auto")
    options.chat_date = date->text();
}

void TextTask::choose_chat_template(data::Options& options, DataUse use) {
  // A run has a copy of its template. Only training notices, and refuses, a file that has changed.
  std::error_code absent;
  const bool keeps_copy =
      options.chat_template == file_of_chat_template_ && !chat_template_.empty() &&
      (use != DataUse::Train || !std::filesystem::exists(options.chat_template, absent));
  if (options.chat_template != "auto" && !keeps_copy)
    chat_template_ = data::read_chat_template(options.chat_template);
  if (!chat_template_.empty()) data::use_chat_template(options, chat_template_);
}

void TextTask::read_tokenizer_without_data(const data::Options& options, DataUse use) {
  if (tokenizer_) return;
  if (options.tokenizer == "bytes") tokenizer_ = std::make_shared<tokenizer::ByteTokenizer>();
  if ((use == DataUse::Placeholder || use == DataUse::Plan) && options.tokenizer_is_path()) {
    const std::filesystem::path path = options.tokenizer_path();
    tokenizer_ =
        tokenizer::Tokenizer::from_path(is_directory(path) ? path / "tokenizer.json" : path);
  }
}

data::Splits TextTask::read_data(data::Options& options, DataUse use) {
  const data::TokenRequest request{
      seq_len_, options.seq_len ? std::nullopt : std::optional(context_limit_().tokens),
      vocab_size_, tokenizer_, use == DataUse::Train || use == DataUse::Plan};
  data::TokenData opened = data::open_tokens(options, request);
  tokenizer_ = std::move(opened.tokenizer);
  if (opened.chat_date) options.chat_date = opened.chat_date;
  // Preference pairs refine a chat model, even if they come as strings.
  if (use == DataUse::Train)
    knows_conversations_ =
        opened.has_conversations || (knows_conversations_ && options.fields.are_preferences);
  if (!opened.chat_template.empty()) {
    chat_template_ = opened.chat_template;
    data::use_chat_template(options, chat_template_);
  }
  return std::move(opened.splits);
}

data::Splits TextTask::open_data(data::Options& options, DataUse use) {
  const LanguageModel::ContextLimit limit = context_limit_();
  seq_len_ = options.seq_len.value_or(default_seq_len());
  if (seq_len_ > limit.tokens) {
    reject("data.seq_len is {}, but the model has {} positions (model.{}); lower data.seq_len{}",
           seq_len_, limit.tokens, limit.key,
           limit.can_grow
               ? fmt::format(", or train a longer context with model.{}={}", limit.key, seq_len_)
               : "");
  }
  const data::Survey survey = use == DataUse::Plan ? data::survey_tokens(options) : data::Survey();
  const bool has_samples = use == DataUse::Train || use == DataUse::Evaluate || survey.has_records;
  if (use != DataUse::Plan || has_samples) choose_chat_template(options, use);
  read_tokenizer_without_data(options, use);

  data::Splits splits;
  if (has_samples) {
    splits = read_data(options, use);
  } else {
    // Even a plan must read the text, if nothing else tells the vocabulary.
    if (!vocab_size_ && !tokenizer_ && !options.path.empty())
      read_data(options, DataUse::Placeholder);
    splits.train = data::placeholder_tokens(seq_len_, 1, survey.is_packed,
                                            options.fields.are_preferences ? 2 : 1);
  }
  if (!survey.fault.empty())
    splits.warnings.push_back("planning without the data: " + survey.fault);
  if (!vocab_size_ && !tokenizer_)
    reject("model.vocab_size: there is no tokenizer to take it from; set it");
  if (!vocab_size_) vocab_size_ = tokenizer_->vocab_size();
  if (use != DataUse::Plan && replaced_tokenizer_ &&
      (replaced_tokenizer_->empty() || *replaced_tokenizer_ != preprocessor())) {
    splits.warnings.push_back(fmt::format(
        "data.tokenizer={} replaces the pretrained model's, and its ids may mean other things; "
        "auto keeps the model's",
        options.tokenizer));
  }
  options_ = options;
  return splits;
}

std::string TextTask::preprocessor() const { return tokenizer_ ? tokenizer_->serialize() : ""; }

std::string TextTask::preprocessor_misreading() const {
  return tokenizer_ && tokenizer_->files().contains("added_tokens.json")
             ? "the tokenizer, whose added_tokens.json release 0.1 did not read"
             : "";
}

void TextTask::save(Scalars& checkpoint) const {
  if (!chat_template_.empty()) checkpoint.texts[kChatTemplate] = chat_template_;
  if (knows_conversations_) checkpoint.counters[kConversations] = 1;
}

std::unique_ptr<ops::Objective> TextTask::objective(const objectives::Options& options) const {
  return objectives::make_objective(options);
}

std::unique_ptr<Scorer> TextTask::scorer() const {
  return options_.fields.are_preferences ? std::make_unique<Scorer>()
                                         : std::make_unique<Perplexity>();
}

TextGenerator TextTask::generator(const GenerateOptions& options) const {
  if (!tokenizer_) {
    reject(
        "generating text takes a tokenizer, and this model has none; set data.tokenizer to the "
        "path of its tokenizer.json");
  }
  return {options,
          options_,
          *tokenizer_,
          vocab_size_.value_or(0),
          options.chat.value_or(knows_conversations_),
          context_limit_().short_tokens};
}

void TextTask::check_generation(const GenerateOptions& options) const {
  generator(options).check();
}

void TextTask::generate(const Generation& generation) const {
  // Weights that began with us have learned no position beyond their samples'.
  generator(generation.options)
      .run(generation, generation.is_pretrained ? context_limit_().tokens : seq_len_);
}

std::vector<int32_t> TextTask::stop_ids() const {
  return knows_conversations_
             ? data::ChatFormat(options_, *tokenizer_, "the run is a chat model").stop_ids()
             : data::stop_ids_of(*tokenizer_, options_.generation_stop_ids);
}

void TextTask::export_tokenizer(Exported& exported) const {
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
    stop_ids = this->stop_ids();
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

void TextTask::add_files(Exported& exported) const {
  if (tokenizer_) exported.files = tokenizer_->files();
  if (exported.files.empty()) return;
  export_tokenizer(exported);
  exported.files.erase("config.json");
  if (!chat_template_.empty()) exported.files[data::kChatTemplateFile] = chat_template_;
}

}  // namespace trainer::recipes
