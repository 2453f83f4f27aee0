#pragma once

#include "framework/data/dataset.h"
#include "framework/data/text/tokenized.h"

namespace trainer::data {

/// What becomes of the tokens after the last full sample.
enum class Remainder : uint8_t { Drop, Pad };

/// Whether its samples need packing: they are records, or have documents.
inline bool needs_packing(const Tokenized& tokens) {
  return tokens.has_examples() || tokens.documents();
}

/// `packed` must be true if the tokens need it, and may be if they are mixed with some that do.
std::shared_ptr<const Dataset> cut_samples(const Tokenized& tokens, int64_t seq_len,
                                           Remainder remainder, bool packed);

/// The same fields with no files behind them, for planning. A sample is `sides` sequences.
std::shared_ptr<const Dataset> placeholder_tokens(int64_t seq_len, int64_t samples,
                                                  bool packed = false, int64_t sides = 1);

}  // namespace trainer::data
