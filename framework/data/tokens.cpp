#include "framework/data/tokens.h"

#include <algorithm>
#include <limits>

#include <xxhash.h>

#include "framework/data/corpus.h"
#include "framework/data/simple_tokenizers.h"
#include "framework/data/token_samples.h"

namespace trainer::data {
namespace {

using SharedTokenizer = std::shared_ptr<const Tokenizer>;

/// Whether the vocabulary has to be gathered from the text.
bool learns_characters(const Options& options, const TokenRequest& request) {
  return options.tokenizer == "chars" &&
         dynamic_cast<const CharTokenizer*>(request.tokenizer.get()) == nullptr;
}

SharedTokenizer learn_characters(const Corpus& main, const Corpus& held_out) {
  if (!main.has_text() && !held_out.has_text()) return nullptr;
  std::vector<std::string_view> texts;
  for (const Corpus* corpus : {&main, &held_out}) {
    if (corpus->has_tokens()) {
      reject(
          "{} holds tokens, whose ids would not match those that data.tokenizer=chars gives "
          "the text. Use text for both data.path and data.val_path, or tokens for both.",
          corpus->name());
    }
    std::ranges::copy(corpus->texts(), std::back_inserter(texts));
  }
  return std::make_shared<CharTokenizer>(texts);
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
  SharedTokenizer tokenizer = Tokenizer::from_path(path);
  tokenizer->vocab_size();  // It was asked for, so it must work even if no text needs it yet.
  return tokenizer;
}

SharedTokenizer choose_tokenizer(const Options& options, const TokenRequest& request,
                                 const Corpus& main, const Corpus& held_out) {
  if (options.tokenizer_is_path()) return read_tokenizer(options.tokenizer);
  if (options.tokenizer == "bytes") return std::make_shared<ByteTokenizer>();
  if (learns_characters(options, request)) return learn_characters(main, held_out);
  if (!request.tokenizer && (main.has_text() || held_out.has_text())) {
    reject(
        "{} is text, but the model has no tokenizer that can be used. Set "
        "data.tokenizer=bytes, chars or the path of a tokenizer.json, or give a .bin file of "
        "tokens.",
        (main.has_text() ? main : held_out).name());
  }
  return request.tokenizer;
}

void check_options(const Options& options, const TokenRequest& request) {
  if (request.seq_len < 1) throw std::invalid_argument("a sample needs at least one token");
  if (options.path.empty() && (request.for_training || options.val_path.empty())) {
    reject("data.path is not set. Name a file, a folder or a glob, as in data.path=input.txt.");
  }
}

/// How many of data.path's tokens, or examples, from the first, are not for validation.
int64_t training_share(const Options& options, const TokenRequest& request, int64_t tokens) {
  if (!options.val_path.empty()) return tokens;
  if (options.val_fraction == 0) return request.for_training ? tokens : 0;
  return static_cast<int64_t>(static_cast<double>(tokens) * (1 - options.val_fraction));
}

/// `encoder` is the tokenizer that made the tokens from text, if one did.
std::string fingerprint_of(const Tokenized& train, const Tokenizer* encoder) {
  uint64_t hash = train.probe();
  if (encoder != nullptr) {
    const std::string saved = encoder->serialize();
    hash = XXH64(saved.data(), saved.size(), hash);
  }
  return fmt::format("{} tokens, {:016x}", train.stream.size(), hash);
}

int64_t vocab_size_of(const TokenRequest& request, const Tokenizer* tokenizer) {
  if (request.vocab_size) return *request.vocab_size;
  return tokenizer != nullptr ? tokenizer->vocab_size() : std::numeric_limits<int32_t>::max();
}

void check_training(const Corpus& corpus, const Tokenized& all, const Tokenized& train,
                    int64_t seq_len) {
  const bool was_cut = train.size() < all.size();
  if (train.examples && train.size() == 0) {
    reject("{} has no record for training: {}. Add data, or {}.", corpus.name(), all.note,
           was_cut ? "lower data.val_fraction" : "raise data.seq_len");
  }
  if (!train.examples && train.size() <= seq_len) {
    reject("{} has {} tokens for training, but one sample needs {}. Add data, or lower {}.",
           corpus.name(), train.size(), seq_len + 1,
           was_cut ? "data.seq_len or data.val_fraction" : "data.seq_len");
  }
}

void check_validation(const Corpus& corpus, const Tokenized& validation, bool cut_from_main) {
  if (validation.examples && validation.size() == 0) {
    reject(
        "{} has no record for validation with a target within data.seq_len. Add data, or raise {}.",
        corpus.name(), cut_from_main ? "data.val_fraction" : "data.seq_len");
  }
  if (validation.stream.size() < 2) {
    reject("{} has {} tokens for validation, which needs at least 2. Add data{}.", corpus.name(),
           validation.size(), cut_from_main ? ", or raise data.val_fraction" : "");
  }
  validation.probe();  // A bad id should stop the run now, not at its first evaluation.
}

}  // namespace

TokenData open_tokens(const Options& options, const TokenRequest& request) {
  check_options(options, request);
  const bool has_val_path = !options.val_path.empty();
  // Evaluation on other data must work where the training data is not.
  const bool needs_main =
      request.for_training || !has_val_path || learns_characters(options, request);
  const Corpus main = needs_main ? Corpus("data.path", options.path, options.format) : Corpus();
  const Corpus held_out("data.val_path", options.val_path, options.format);

  TokenData data{.tokenizer = choose_tokenizer(options, request, main, held_out)};
  const Tokenizer* tokenizer = data.tokenizer.get();
  const auto tokenize = [&](const Corpus& corpus) {
    Tokenized tokens =
        corpus.tokenize(tokenizer, vocab_size_of(request, tokenizer), request.seq_len);
    if (!tokens.note.empty()) data.splits.notes.push_back(corpus.name() + ": " + tokens.note);
    return tokens;
  };

  const Tokenized all = tokenize(main);
  const Tokenized train = all.slice(0, training_share(options, request, all.size()));
  if (request.for_training) check_training(main, all, train, request.seq_len);
  data.splits.train = cut_samples(train, request.seq_len, Remainder::Drop);
  data.splits.fingerprint = fingerprint_of(train, main.has_text() ? tokenizer : nullptr);

  const bool cut_from_main = !has_val_path && options.val_fraction > 0;
  if (request.for_training && !has_val_path && !cut_from_main) return data;
  const Tokenized validation =
      has_val_path ? tokenize(held_out) : all.slice(train.size(), all.size() - train.size());
  check_validation(has_val_path ? held_out : main, validation, cut_from_main);
  data.splits.validation = cut_samples(validation, request.seq_len, Remainder::Pad);
  return data;
}

}  // namespace trainer::data
