#include "framework/data/text/tokens.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include <fmt/ranges.h>
#include <xxhash.h>

#include "framework/data/file_list.h"
#include "framework/data/mixture.h"
#include "framework/data/text/corpus_reader.h"
#include "framework/data/text/preview.h"
#include "framework/data/text/token_samples.h"
#include "framework/data/text/tokenizer_choice.h"

namespace trainer::data {
namespace {

void check_path_is_set(const Options& options) {
  if (options.path.empty())
    reject("data.path is not set. Name a file, a folder or a glob, as in data.path=input.txt.");
}

/// data.path as one corpus or, with data.weights, as one for each entry that has weight.
struct Sources {
  std::vector<Corpus> corpora;
  std::vector<double> weights;
};

Sources list_sources(const Options& options) {
  if (options.weights.empty()) return {{Corpus("data.path", options.path, options)}, {1}};
  if (options.weights.size() != options.path.size()) {
    reject(
        "data.weights has {} numbers, but data.path has {} entries. Give one for each entry, "
        "or set data.weights=null.",
        options.weights.size(), options.path.size());
  }
  Sources sources;
  for (size_t at = 0; at < options.path.size(); ++at) {
    if (options.weights[at] == 0) continue;
    sources.corpora.emplace_back("data.path", std::span(&options.path[at], 1), options);
    sources.weights.push_back(options.weights[at]);
  }
  if (sources.weights.empty()) reject("data.weights are all 0. Give some entry more.");
  return sources;
}

/// How many of a source's tokens, or examples, from the first, are not for validation.
int64_t training_share(const Options& options, const TokenRequest& request, int64_t tokens) {
  if (!options.val_path.empty()) return tokens;
  if (options.val_fraction == 0) return request.for_training ? tokens : 0;
  return static_cast<int64_t>(static_cast<double>(tokens) * (1 - options.val_fraction));
}

uint64_t hash_of(const Corpus& corpus, const Tokenized& train,
                 const tokenizer::Tokenizer* tokenizer) {
  const tokenizer::Tokenizer* encoder =
      corpus.has_text() ? tokenizer : corpus.own_tokenizer().get();
  if (encoder == nullptr) return train.probe();
  const std::string saved = encoder->serialize();
  return XXH64(saved.data(), saved.size(), train.probe());
}

int64_t vocab_size_of(std::optional<int64_t> of_model, const tokenizer::Tokenizer* tokenizer) {
  if (of_model) return *of_model;
  return tokenizer != nullptr ? tokenizer->vocab_size() : std::numeric_limits<int32_t>::max();
}

void check_training(const Corpus& corpus, const Tokenized& all, const Tokenized& train,
                    int64_t seq_len) {
  const bool was_cut = train.size() < all.size();
  if (train.has_examples() && train.size() == 0) {
    reject("{} has no record for training: {}. Add data, or {}.", corpus.name(), all.note(),
           was_cut                          ? "lower data.val_fraction"
           : all.longest_record() > seq_len ? "raise data.seq_len"
                                            : "give each conversation an assistant's turn");
  }
  if (!train.has_examples() && train.size() <= seq_len) {
    reject("{} has {} tokens for training, but one sample needs {}. Add data, or lower {}.",
           corpus.name(), train.size(), seq_len + 1,
           was_cut ? "data.seq_len or data.val_fraction" : "data.seq_len");
  }
}

std::shared_ptr<const Dataset> validation_samples(const Corpus& corpus, const Tokenized& tokens,
                                                  int64_t seq_len, bool cut_from_main,
                                                  bool packed) {
  if (tokens.has_examples() && tokens.size() == 0) {
    reject(
        "{} has no record for validation with a target within data.seq_len. Add data, or raise {}.",
        corpus.name(), cut_from_main ? "data.val_fraction" : "data.seq_len");
  }
  if (tokens.tokens() < 2) {
    reject("{} has {} tokens for validation, which needs at least 2. Add data{}.", corpus.name(),
           tokens.size(), cut_from_main ? ", or raise data.val_fraction" : "");
  }
  tokens.probe();  // A bad id should stop the run now, not at its first evaluation.
  return cut_samples(tokens, seq_len, Remainder::Pad, packed);
}

bool masks_by_table(const Corpus& corpus, const Options& options) {
  return options.document_mask.value_or(true) && corpus.has_documents();
}

bool masks_by_eos(const Corpus& corpus, const Options& options) {
  return options.document_mask.value_or(false) && corpus.is_bare_tokens();
}

DocumentRule document_rule(const Corpus& corpus, const tokenizer::Tokenizer* tokenizer,
                           const Options& options) {
  DocumentRule rule{masks_by_table(corpus, options)};
  if (!masks_by_eos(corpus, options)) return rule;
  if (tokenizer) rule.eos = closing_id(*tokenizer, options);
  if (!rule.eos) {
    reject(
        "data.document_mask=true: the documents of {} end at the EOS, but no tokenizer names one. "
        "Set data.tokenizer to the one that made the files, or data.document_mask=false.",
        corpus.name());
  }
  return rule;
}

/// `stored` has the tokens of each corpus, and that of data.val_path last.
int64_t choose_seq_len(const TokenRequest& request, std::span<const StoredTokens> stored) {
  int64_t longest = 0;
  for (const StoredTokens& tokens : stored) {
    const bool is_stream = tokens.pairs.empty() && !tokens.shards.empty();
    if (is_stream && (&tokens != &stored.back() || longest == 0)) return request.seq_len;
    longest = std::max(longest, tokens.longest_record());
  }
  return request.max_automatic_seq_len && longest > 0
             ? std::min(longest, *request.max_automatic_seq_len)
             : request.seq_len;
}

void note_training_source(const Corpus& corpus, const StoredTokens& stored, TokenData& data) {
  Splits& splits = data.splits;
  std::ranges::copy(corpus.misreadings(), std::back_inserter(splits.misreadings));
  std::ranges::copy(stored.misreadings, std::back_inserter(splits.misreadings));
  std::ranges::copy(stored.end_ids, std::back_inserter(splits.end_ids));
  data.has_conversations |= stored.are_conversations;
}

/// What the sources give, in their order.
struct Parts {
  std::vector<std::shared_ptr<const Dataset>> train, validation;
  std::vector<uint64_t> hashes;
  int64_t tokens = 0;
};

std::string fingerprint_of(const Parts& parts, std::span<const int64_t> shares) {
  std::vector<uint64_t> all = parts.hashes;
  all.insert(all.end(), shares.begin(), shares.end());
  const uint64_t hash =
      shares.size() == 1 ? all[0] : XXH64(all.data(), std::span(all).size_bytes(), 0);
  return fmt::format("{} tokens, {:016x}", parts.tokens, hash);
}

void note_mixture(const Sources& sources, const Parts& parts, std::span<const int64_t> shares,
                  Splits& splits) {
  const double total = std::reduce(shares.begin(), shares.end(), 0.0);
  for (size_t at = 0; at < shares.size(); ++at) {
    const double share = static_cast<double>(shares[at]) / total;
    const int64_t samples = parts.train[at]->size();
    splits.notes.push_back(fmt::format(
        "{}: {:.3g}% of the mixture; an epoch goes {:.3g} times through its {} samples",
        sources.corpora[at].name(), 100 * share,
        share * static_cast<double>(splits.train->size()) / static_cast<double>(samples), samples));
  }
}

/// `all` has the tokens of each of the sources' corpora, and then those of data.val_path.
void cut_splits(const Options& options, const TokenRequest& request, const Sources& sources,
                std::span<const Tokenized> all, int64_t seq_len, TokenData& data) {
  const bool has_val_path = !options.val_path.empty();
  const bool cut_from_main = !has_val_path && options.val_fraction > 0;
  const bool packed = std::ranges::any_of(all.first(all.size() - 1), needs_packing);
  Splits& splits = data.splits;
  Parts parts;
  for (size_t at = 0; at + 1 < all.size(); ++at) {
    const Corpus& corpus = sources.corpora[at];
    const Tokenized train = all[at].slice(0, training_share(options, request, all[at].size()));
    if (request.for_training) check_training(corpus, all[at], train, seq_len);
    parts.train.push_back(cut_samples(train, seq_len, Remainder::Drop, packed));
    parts.hashes.push_back(hash_of(corpus, train, data.tokenizer.get()));
    parts.tokens += train.tokens();
    if (request.for_training && train.has_examples() && data.tokenizer)
      splits.notes.push_back(corpus.name() + ": " + preview(*parts.train.back(), *data.tokenizer));
    if (has_val_path || (request.for_training && !cut_from_main)) continue;
    const Tokenized rest = all[at].slice(train.size(), all[at].size() - train.size());
    parts.validation.push_back(validation_samples(corpus, rest, seq_len, cut_from_main, packed));
  }

  const std::vector<int64_t> shares = shares_of(sources.weights);
  splits.train = mix(parts.train, shares);
  splits.fingerprint = fingerprint_of(parts, shares);
  if (request.for_training && shares.size() > 1) note_mixture(sources, parts, shares, splits);
  if (has_val_path) {
    splits.validation = validation_samples(sources.corpora.back(), all.back(), seq_len, false,
                                           packed || needs_packing(all.back()));
  } else if (!parts.validation.empty()) {
    splits.validation = mix(parts.validation, shares);
  }
}

}  // namespace

Survey survey_tokens(const Options& options) {
  Options quiet = options;
  quiet.work.note = [](const std::string&) {};
  Survey survey{.is_packed =
                    options.document_mask.value_or(false) || options.fields.are_preferences};
  if (options.path.empty()) return survey;
  try {
    Survey found;
    for (const Corpus& corpus : list_sources(quiet).corpora) {
      found.has_records |= corpus.has_records();
      found.is_packed |=
          corpus.has_records() || masks_by_table(corpus, options) || masks_by_eos(corpus, options);
    }
    if (found.has_records) list_files("data.val_path", options.val_path, options);
    return found;
  } catch (const InputError& error) {
    survey.fault = error.what();  // A plan may be made far from the data.
    return survey;
  }
}

TokenData open_tokens(const Options& options, const TokenRequest& request) {
  if (request.seq_len < 1) throw std::invalid_argument("a sample needs at least one token");
  const bool has_val_path = !options.val_path.empty();
  if (request.for_training || !has_val_path) check_path_is_set(options);
  // Evaluation on other data must work where the training data is not.
  const bool needs_main =
      request.for_training || !has_val_path || learns_characters(options, request.tokenizer.get());
  Sources sources =
      needs_main ? list_sources(options) : Sources{{Corpus("data.path", {}, options)}, {1}};
  sources.corpora.emplace_back("data.val_path", options.val_path, options);

  TokenData data{.tokenizer = choose_tokenizer(options, request.tokenizer, sources.corpora)};
  const tokenizer::Tokenizer* tokenizer = data.tokenizer.get();
  const int64_t vocab_size = vocab_size_of(request.vocab_size, tokenizer);
  CorpusReader reader(options, tokenizer, vocab_size, sources.corpora);
  std::vector<StoredTokens> stored;
  for (const Corpus& corpus : sources.corpora) {
    stored.push_back(reader.read(corpus));
    if (&corpus != &sources.corpora.back()) note_training_source(corpus, stored.back(), data);
  }
  data.chat_date = reader.chat_date();
  data.chat_template = reader.adopted_template();

  const int64_t seq_len = choose_seq_len(request, stored);
  std::vector<Tokenized> all;
  for (size_t at = 0; at < stored.size(); ++at) {
    const Corpus& corpus = sources.corpora[at];
    all.emplace_back(std::move(stored[at]), vocab_size, seq_len,
                     document_rule(corpus, tokenizer, options));
    if (!all.back().note().empty())
      data.splits.notes.push_back(corpus.name() + ": " + all.back().note());
  }
  cut_splits(options, request, sources, all, seq_len, data);
  return data;
}

std::string prepare_tokens(const Options& options,
                           const std::shared_ptr<const tokenizer::Tokenizer>& given,
                           std::optional<int64_t> vocab_size, const std::filesystem::path& output) {
  check_path_is_set(options);
  if (!options.weights.empty()) {
    reject(
        "data.weights: a prepared file is one source. Prepare each entry of data.path by itself "
        "with data.weights=null, and mix the files when training.");
  }
  check_replaceable(output);
  std::vector<Corpus> corpora{{"data.path", options.path, options}};
  if (learns_characters(options, given.get()))
    corpora.emplace_back("data.val_path", options.val_path, options);
  const Corpus& corpus = corpora[0];
  if (corpus.format() == Format::Prepared)
    reject("{} is prepared already. Name the text or the token files.", corpus.name());

  const auto tokenizer = choose_tokenizer(options, given, corpora);
  vocab_size = vocab_size_of(vocab_size, tokenizer.get());
  Prepared prepared{CorpusReader(options, tokenizer.get(), *vocab_size, {}).read(corpus),
                    corpus.has_text() ? tokenizer->serialize() : ""};
  if (prepared.tokens.are_conversations)
    prepared.tokens.train_on = static_cast<int64_t>(options.train_on);
  if (prepared.tokens.are_conversations && options.chat_template != "auto")
    prepared.tokens.chat_template = options.model_files.at(kChatTemplateFile);
  if (std::ranges::all_of(prepared.tokens.shards, [](auto& shard) { return shard.count() == 0; }))
    reject("{} has no tokens. Add data.", corpus.name());
  const auto closer =
      corpus.format() == Format::Text ? closing_id(*tokenizer, options) : std::nullopt;
  const int64_t tokens = write_prepared(output, prepared, closer, *vocab_size, options.work);

  std::string note = prepared.tokens.note;
  if (!prepared.tokens.pairs.empty())
    note = fmt::format("{} records", prepared.tokens.pairs[0].count_of<Pair>() /
                                         (prepared.tokens.are_preferences ? 2 : 1));
  return fmt::format("{} tokens{}", tokens, note.empty() ? "" : " (" + note + ")");
}

}  // namespace trainer::data
