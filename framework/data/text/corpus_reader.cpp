#include "framework/data/text/corpus_reader.h"

#include <fmt/ranges.h>

namespace trainer::data {

CorpusReader::CorpusReader(Options options, const tokenizer::Tokenizer* tokenizer,
                           int64_t vocab_size, std::span<const Corpus> corpora)
    : options_(std::move(options)), tokenizer_(tokenizer), vocab_size_(vocab_size) {
  bool is_first = true;
  for (const Corpus& corpus : corpora) {
    if (corpus.mapped_tokens().are_conversations) adopt(corpus, std::exchange(is_first, false));
  }
}

void CorpusReader::adopt(const Corpus& corpus, bool is_first) {
  const StoredTokens& prepared = corpus.mapped_tokens();
  const auto refuse = [&](std::string_view key) {
    reject(
        "{} was prepared with another {} than this job has. Prepare it again with the same, or "
        "remove the key.",
        corpus.name(), key);
  };
  const auto train_on = static_cast<int64_t>(options_.train_on);
  if (options_.train_on != tokenizer::chat::TrainOn::Assistant && prepared.train_on != train_on)
    refuse("data.train_on");
  if (options_.chat_template != "auto" || !is_first) {
    const std::string& ours =
        is_first ? options_.model_files[kChatTemplateFile] : adopted_template_;
    if (prepared.chat_template != ours) refuse("data.chat_template");
  }
  adopted_template_ = prepared.chat_template;
  if (!adopted_template_.empty()) use_chat_template(options_, adopted_template_);
}

StoredTokens CorpusReader::read(const Corpus& corpus) {
  if (!chat_ && corpus.has_text() && corpus.has_conversations())
    chat_ =
        std::make_unique<ChatFormat>(options_, *tokenizer_, corpus.name() + " has conversations");
  StoredTokens stored = corpus.tokens(tokenizer_, chat_.get(), vocab_size_);
  note_findings(corpus, stored);
  return stored;
}

void CorpusReader::note_findings(const Corpus& corpus, const StoredTokens& stored) const {
  const auto note = [&](const std::string& line) {
    options_.work.note(corpus.name() + ": " + line);
  };
  const std::vector<std::string>& ignored = stored.ignored_fields;
  if (!ignored.empty()) note(fmt::format("ignored fields: {}", fmt::join(ignored, ", ")));
  const auto is_ignored = [&](const char* name) { return std::ranges::count(ignored, name) > 0; };
  for (const char* column : {"messages", "conversations", "instruction"}) {
    if (stored.are_conversations || stored.are_preferences || !is_ignored(column)) continue;
    if (std::string_view(column) != "instruction" || is_ignored("output"))
      note(fmt::format("to train on its conversations instead, set data.fields.messages={}",
                       column));
  }
  if (stored.messages.special_tokens > 0) {
    note(fmt::format(
        "the text of its messages spells {} special tokens, which the model reads as those tokens, "
        "as it does in Transformers",
        stored.messages.special_tokens));
  }
  if (stored.messages.unwritten_tool_calls > 0) {
    note(fmt::format(
        "the chat template does not write the tool calls of {} messages, so the model would not "
        "learn them; set data.chat_template to one that does, or remove those conversations",
        stored.messages.unwritten_tool_calls));
  }
}

}  // namespace trainer::data
