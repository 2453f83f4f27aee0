#pragma once

#include <optional>
#include <string>

#include "framework/data/text/token_stream.h"

namespace trainer::data {

/// The lengths of a record, and of what precedes its first target. Files hold these bytes.
struct Pair {
  int64_t tokens, prompt_tokens;

  int64_t first_target() const { return std::max<int64_t>(prompt_tokens, 1); }
};

/// What the log tells of conversations, as tokenizer::chat::Encoded counts it.
struct MessageCounts {
  int64_t special_tokens = 0, unwritten_tool_calls = 0;
};

/// Tokens as files keep them, whatever the length of a sample.
struct StoredTokens {
  std::vector<Shard> shards;
  /// Arrays of Pairs, which lie end to end in the shards. None, if the tokens are one stream.
  std::vector<Bytes> pairs;
  bool are_conversations = false;
  bool are_preferences = false;     ///< Every two Pairs are then a chosen and a rejected sequence.
  std::string chat_template;        ///< The one that rendered them, if it was not the model's.
  std::optional<int64_t> train_on;  ///< The chat::TrainOn with which a prepared file was made.
  /// What became of the records, if there were any.
  std::string note;
  /// As in Splits.
  std::vector<std::string> misreadings;
  std::vector<int32_t> end_ids;
  /// Of the records' fields that are not read, the first few names.
  std::vector<std::string> ignored_fields;
  MessageCounts messages;

  /// The seq_len that would truncate no record; 0 for a stream.
  int64_t longest_record() const;
};

/// What one sample keeps of a pair.
struct Example {
  int64_t start;
  int32_t tokens;
  int32_t first_target;  ///< At least 1, and below `tokens`.
  int32_t targets;
};

/// How a stream divides into documents that do not attend to each other.
struct DocumentRule {
  bool by_table = false;       ///< Shard::documents
  std::optional<int32_t> eos;  ///< Ends a document.

  explicit operator bool() const { return by_table || eos; }
};

/// Tokens that are ready to be cut into samples. Copies and slices share them.
class Tokenized {
 public:
  /// A pair keeps at most `seq_len` + 1 tokens.
  Tokenized(StoredTokens stored, int64_t vocab_size, int64_t seq_len, DocumentRule documents = {});

  const TokenStream& stream() const { return stream_; }
  /// Without them, samples are windows of the stream.
  bool has_examples() const { return table_ != nullptr; }
  std::span<const Example> examples() const { return examples_; }
  /// The examples of one sample.
  int64_t sides() const { return sides_; }
  const DocumentRule& documents() const { return documents_; }
  int64_t longest_record() const { return longest_record_; }
  const std::string& note() const { return note_; }

  /// In samples if there are examples, or else in tokens, as for `slice`.
  int64_t size() const { return has_examples() ? std::ssize(examples_) / sides_ : stream_.size(); }
  int64_t tokens() const;
  Tokenized slice(int64_t first, int64_t count) const;

  /// A hash of the bounds of every example, the number of tokens and at most 2^21 of them, spread
  /// from the first to the last and checked as they are read, with their masks and documents. It
  /// does not depend on how files store the tokens.
  uint64_t probe() const;

 private:
  /// Of the mask and the documents of a stream's range, where it has any.
  uint64_t hash_of_structure(int64_t first, int64_t count, uint64_t seed) const;

  TokenStream stream_;
  int64_t sides_, longest_record_;
  DocumentRule documents_;
  std::shared_ptr<const std::vector<Example>> table_;
  std::span<const Example> examples_;
  std::string note_;
};

}  // namespace trainer::data
