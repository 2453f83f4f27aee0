#pragma once

// Data for language models. A sample has the I32 fields "tokens" and "targets", which are the same
// tokens one later, or -1 where there is none. A packed one has "positions" too.

#include "framework/data/dataset.h"
#include "framework/data/options.h"
#include "framework/tokenizer/tokenizer.h"

namespace trainer::data {

struct TokenRequest {
  int64_t seq_len;
  /// If it is set, records in place of a stream take the length of the longest, up to this.
  std::optional<int64_t> max_automatic_seq_len;
  /// The model's, if it is known. An id at or beyond it is an error.
  std::optional<int64_t> vocab_size;
  /// The tokenizer that came with the model, if any. `auto` uses it, and so does `chars` if it is
  /// one.
  std::shared_ptr<const tokenizer::Tokenizer> tokenizer;
  /// Without training, `data.path` serves as validation data if nothing else does, and
  /// `splits.train` may have no samples.
  bool for_training = true;
};

struct TokenData {
  Splits splits;
  std::shared_ptr<const tokenizer::Tokenizer> tokenizer;  ///< Null for token files that have none.
  bool has_conversations = false;                         ///< In the training data.
  std::string chat_template;             ///< A prepared file's, if it was not its model's.
  std::optional<std::string> chat_date;  ///< The one that the template printed, if any.
};

/// A record other than a text is one sample. Otherwise, training samples are full windows.
/// Validation covers every token, so its last is padded.
TokenData open_tokens(const Options& options, const TokenRequest& request);

/// Writes the tokens of data.path as HDF5, and tells what it wrote, for the log. `given` and
/// `vocab_size` are the model's, if it has them.
std::string prepare_tokens(const Options& options,
                           const std::shared_ptr<const tokenizer::Tokenizer>& given,
                           std::optional<int64_t> vocab_size, const std::filesystem::path& output);

/// What a plan needs to know of data.path, which takes no tokenizer.
struct Survey {
  bool has_records = false;  ///< Their lengths decide the plan, so it has to open them.
  bool is_packed = false;
  std::string fault;  ///< Why the data could not be read, if it could not.
};
/// Data that is absent, or cannot be read, counts as a stream without documents.
Survey survey_tokens(const Options& options);

}  // namespace trainer::data
