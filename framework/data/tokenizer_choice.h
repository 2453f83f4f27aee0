#pragma once

#include "framework/data/corpus.h"

namespace trainer::data {

/// Whether the vocabulary has to be gathered from the data. `given` came with the model.
bool learns_characters(const Options& options, const Tokenizer* given);

/// The one that data.tokenizer means, which must agree with those of any prepared files. Null if
/// there is none, and no text that needs one.
std::shared_ptr<const Tokenizer> choose_tokenizer(const Options& options,
                                                  const std::shared_ptr<const Tokenizer>& given,
                                                  std::span<const Corpus> corpora);

}  // namespace trainer::data
