#pragma once

#include <optional>
#include <string>

#include "framework/data/token_stream.h"

namespace trainer::data {

/// A prompt with its completion, which is one sample. Fingerprints hash these bytes.
struct Example {
  int64_t tokens;
  int64_t first_target;  ///< At least 1, and below `tokens`.
};

/// Tokens that are ready to be cut into samples.
struct Tokenized {
  TokenStream stream;
  /// They lie end to end in the stream. Without them, samples are windows of it.
  std::optional<std::vector<Example>> examples;
  /// What became of the records, if there were any.
  std::string note;

  /// In examples if there are such, or else in tokens, as for `slice`.
  int64_t size() const { return examples ? std::ssize(*examples) : stream.size(); }
  Tokenized slice(int64_t first, int64_t count) const;
  /// The stream's, and the bounds of every example.
  uint64_t probe() const;
};

}  // namespace trainer::data
