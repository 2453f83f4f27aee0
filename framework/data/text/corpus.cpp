#include "framework/data/text/corpus.h"

#include "framework/data/file_list.h"
#include "framework/data/formats/format.h"
#include "framework/data/formats/megatron.h"
#include "framework/data/formats/token_file.h"

namespace trainer::data {
namespace {

std::string_view name_of(Format format) {
  if (format == Format::Jsonl) return "record";
  if (format == Format::Prepared) return "prepared";
  return format == Format::Text ? "text" : "token";
}

}  // namespace

Corpus::Corpus(std::string_view key, std::span<const std::filesystem::path> entries,
               const Options& options)
    : options_(options), paths_(list_files(key, entries, options)) {
  if (options.format == Format::Auto || options.format == Format::Bin)
    paths_ = without_megatron_indexes(std::move(paths_));
  if (paths_.empty()) return;
  if (key == "data.path") {
    if (const auto note = leave_out_validation(paths_, entries, options)) misreadings_ = {*note};
  }
  name_ = fmt::format("{} ({})", key, name_files(paths_));

  for (const auto& path : paths_) {
    options.work.tick();
    const MappedFile file(path);
    const Format found = format_of(file, options.format);
    if (format_ == Format::Auto) format_ = found;
    if (found != format_) {
      reject(
          "{} mixes {} and {} files: {} and {}. Choose one kind with a glob, such as '*.bin'{}.{}",
          key, name_of(std::min(found, format_)), name_of(std::max(found, format_)),
          paths_[0].string(), path.string(),
          key == "data.path" ? ", or list each kind as an entry, with data.weights" : "",
          std::min(found, format_) == Format::Text && std::max(found, format_) == Format::Jsonl
              ? " data.format=text reads them all as plain text."
              : "");
    }
    if (found == Format::Bin) mapped_.tokens.shards.push_back(map_tokens(file));
    if (found == Format::Prepared) add_prepared(file);
  }
  if (format_ == Format::Text && !options.fields.choices().empty())
    options.work.note("warning: " + name_ +
                      " is read as plain text, to which data.fields does not apply");
  if (format_ == Format::Jsonl && options.format == Format::Auto && !is_named_as_records(paths_[0]))
    misreadings_.push_back("JSON Lines was read as plain text: " + name_files(paths_));
}

void Corpus::add_prepared(const MappedFile& file) {
  Prepared more = map_prepared(file);
  if (file.path() == paths_[0]) {
    mapped_ = std::move(more);
    if (!mapped_.tokenizer.empty())
      own_tokenizer_ = tokenizer::Tokenizer::restore(mapped_.tokenizer, file.path());
    return;
  }
  StoredTokens& all = mapped_.tokens;
  if (more.tokenizer != mapped_.tokenizer || more.tokens.pairs.empty() != all.pairs.empty() ||
      more.tokens.are_conversations != all.are_conversations ||
      more.tokens.chat_template != all.chat_template ||
      more.tokens.are_preferences != all.are_preferences) {
    reject("{} and {} were prepared {}. Prepare them alike, or mix them with data.weights.",
           paths_[0].string(), file.path().string(),
           more.tokenizer != mapped_.tokenizer
               ? "with different tokenizers"
               : "from different kinds of records, or with different chat templates");
  }
  if (more.tokens.train_on != all.train_on) all.train_on.reset();  // no one value holds for all
  std::ranges::move(more.tokens.shards, std::back_inserter(all.shards));
  std::ranges::move(more.tokens.pairs, std::back_inserter(all.pairs));
}

std::string Corpus::characters() const { return characters_of(text_files(), options_); }

RecordKind Corpus::record_kind() const {
  if (!record_kind_)
    record_kind_ =
        format_ == Format::Jsonl ? first_record_kind(paths_, options_) : RecordKind::Text;
  return *record_kind_;
}

bool Corpus::has_records() const {
  return has_prepared_prompts() || record_kind() != RecordKind::Text;
}

bool Corpus::has_conversations() const {
  return mapped_.tokens.are_conversations || record_kind() == RecordKind::Conversation;
}

bool Corpus::has_documents() const {
  if (has_text()) return format_ == Format::Jsonl || paths_.size() > 1;
  return std::ranges::any_of(mapped_.tokens.shards, [&](const Shard& shard) {
    return shard.documents.count_of<int64_t>() > (paths_.size() > 1 ? 0 : 1);
  });
}

bool Corpus::is_bare_tokens() const {
  return !has_prepared_prompts() &&
         std::ranges::any_of(mapped_.tokens.shards,
                             [](const Shard& shard) { return shard.documents.size == 0; });
}

StoredTokens Corpus::tokens(const tokenizer::Tokenizer* tokenizer, const ChatFormat* chat,
                            int64_t vocab_size) const {
  StoredTokens stored = mapped_.tokens;
  if (has_text()) {
    TextFiles files = text_files();
    if (has_conversations()) files.chat = chat;
    stored = tokens_of(files, *tokenizer, vocab_size, options_);
    stored.are_preferences = options_.fields.are_preferences && !stored.pairs.empty();
  }
  if (!paths_.empty() && stored.are_preferences != options_.fields.are_preferences) {
    reject("{} has {}preference pairs. Set train.objective={}, or name other data.", name_,
           stored.are_preferences ? "" : "no ", stored.are_preferences ? "dpo" : "lm");
  }
  if (has_prepared_prompts() && !stored.are_conversations && own_tokenizer_) {
    if (const std::optional<int32_t> end = own_tokenizer_->end_id()) stored.end_ids = {*end};
  }
  return stored;
}

}  // namespace trainer::data
