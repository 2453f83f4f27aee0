#pragma once

#include "framework/data/options.h"
#include "framework/data/text/tokenized.h"
#include "framework/tokenizer/tokenizer.h"

namespace trainer::data {

class ChatFormat;

/// Files of plain text, or of records.
struct TextFiles {
  std::span<const std::filesystem::path> paths;
  bool are_records;
  std::string name;                  ///< For messages.
  const ChatFormat* chat = nullptr;  ///< If the records are conversations.
};

/// Every id at which generation stops, the EOS first: the tokenizer's and generation_config.json's.
std::vector<int32_t> stop_ids_of(const tokenizer::Tokenizer& tokenizer,
                                 std::span<const int64_t> generation_stop_ids);

/// The EOS; for `bytes` and `chars`, a newline. Empty if no file names one.
std::optional<int32_t> closing_id(const tokenizer::Tokenizer& tokenizer, const Options& options);

/// Each character that a tokenizer will be given, once.
std::string characters_of(const TextFiles& files, const Options& options);

/// A file of plain text is one text. A record becomes a BOS if the model uses one, its text, and an
/// EOS unless the text ends with a stop token. A conversation is what its template renders.
StoredTokens tokens_of(const TextFiles& files, const tokenizer::Tokenizer& tokenizer,
                       int64_t vocab_size, const Options& options);

}  // namespace trainer::data
