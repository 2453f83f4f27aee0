#pragma once

#include "framework/data/options.h"
#include "framework/data/tokenized.h"
#include "framework/data/tokenizer.h"

namespace trainer::data {

/// Files of plain text, or of JSON Lines.
struct TextFiles {
  std::span<const std::filesystem::path> paths;
  bool are_records;
  std::string name;  ///< For messages.
};

/// The EOS; for `bytes` and `chars`, a newline. Empty if a tokenizer.json names none.
std::optional<int32_t> closing_id(const Tokenizer& tokenizer);

/// Each character that a tokenizer will be given, once.
std::string characters_of(const TextFiles& files, const Options& options);

/// A file of plain text is one text. A record becomes a BOS if the model uses one, its text, and an
/// EOS.
StoredTokens tokens_of(const TextFiles& files, const Tokenizer& tokenizer, int64_t vocab_size,
                       const Options& options);

}  // namespace trainer::data
