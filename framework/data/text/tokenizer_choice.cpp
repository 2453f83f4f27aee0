#include "framework/data/text/tokenizer_choice.h"

#include <algorithm>

#include "framework/tokenizer/simple_tokenizers.h"

namespace trainer::data {
namespace {

using SharedTokenizer = std::shared_ptr<const tokenizer::Tokenizer>;

SharedTokenizer first_prepared(std::span<const Corpus> corpora) {
  for (const Corpus& corpus : corpora) {
    if (corpus.own_tokenizer()) return corpus.own_tokenizer();
  }
  return nullptr;
}

SharedTokenizer learn_characters(std::span<const Corpus> corpora) {
  if (std::ranges::none_of(corpora, &Corpus::has_text)) return nullptr;
  std::string characters;
  for (const Corpus& corpus : corpora) {
    if (corpus.format() == Format::Auto) continue;
    if (!corpus.has_text()) {
      reject(
          "{} holds tokens, whose ids would not match those that data.tokenizer=chars gives "
          "the text. Use text for both data.path and data.val_path, or tokens for both.",
          corpus.name());
    }
    characters += corpus.characters();
  }
  return std::make_shared<tokenizer::CharTokenizer>(characters);
}

SharedTokenizer read_tokenizer(std::filesystem::path path) {
  std::error_code unknown;
  if (is_directory(path, unknown)) path /= "tokenizer.json";
  if (!exists(path, unknown)) {
    reject(
        "data.tokenizer: there is no file {}. Name a tokenizer.json, or set data.tokenizer=bytes, "
        "chars, or auto for the one that came with the model or checkpoint.",
        path.string());
  }
  SharedTokenizer tokenizer = tokenizer::Tokenizer::from_path(path);
  tokenizer->vocab_size();  // It was asked for, so it must work even if no text needs it yet.
  return tokenizer;
}

SharedTokenizer find_tokenizer(const Options& options, const SharedTokenizer& given,
                               std::span<const Corpus> corpora) {
  if (options.tokenizer_is_path()) return read_tokenizer(options.tokenizer_path());
  if (options.tokenizer == "bytes") return std::make_shared<tokenizer::ByteTokenizer>();
  SharedTokenizer prepared = first_prepared(corpora);
  if (!learns_characters(options, given.get())) return given ? given : prepared;
  return prepared ? prepared : learn_characters(corpora);
}

/// Related models spell one vocabulary in files that differ, so this compares what ids mean.
void check_same_ids(const Corpus& corpus, const tokenizer::Tokenizer& chosen,
                    const Options& options) {
  const tokenizer::Tokenizer& own = *corpus.own_tokenizer();
  if (own.serialize() == chosen.serialize()) return;
  for (int32_t id = 0; id < own.vocab_size(); ++id) {
    if (own.decode_next(id) == chosen.decode_next(id)) continue;
    reject(
        "{} was prepared with another tokenizer than this run's: they differ at the id {}. "
        "Prepare it again with this model and data.tokenizer.",
        corpus.name(), id);
  }
  // A base model and its instruct edition often differ in this alone.
  const std::optional<int32_t> taught = own.end_id();
  const std::optional<int32_t> expected = chosen.end_id();
  if (corpus.has_prepared_prompts() && !corpus.has_conversations() && taught && expected &&
      std::ranges::count(stop_ids_of(chosen, options.generation_stop_ids), *taught) == 0) {
    reject(
        "{} ends its completions with the id {}, but this run's EOS is {}, so generation would not "
        "stop after them. Prepare it again with this model and data.tokenizer.",
        corpus.name(), *taught, *expected);
  }
}

}  // namespace

bool learns_characters(const Options& options, const tokenizer::Tokenizer* given) {
  return options.tokenizer == "chars" &&
         dynamic_cast<const tokenizer::CharTokenizer*>(given) == nullptr;
}

SharedTokenizer choose_tokenizer(const Options& options, const SharedTokenizer& given,
                                 std::span<const Corpus> corpora) {
  SharedTokenizer tokenizer = find_tokenizer(options, given, corpora);
  for (const Corpus& corpus : corpora) {
    if (corpus.own_tokenizer()) check_same_ids(corpus, *tokenizer, options);
    if (!corpus.has_text() || tokenizer) continue;
    reject(
        "{} is text, but the model has no tokenizer that can be used. Set "
        "data.tokenizer=bytes, chars, a hub id or the path of a tokenizer.json, or give a .bin "
        "file of tokens.",
        corpus.name());
  }
  return tokenizer;
}

}  // namespace trainer::data
