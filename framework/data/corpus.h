#pragma once

#include "framework/data/options.h"
#include "framework/data/record_file.h"
#include "framework/data/text_file.h"
#include "framework/data/tokenized.h"

namespace trainer::data {

/// The files under one config key: all plain text, all JSON Lines, or all tokens.
class Corpus {
 public:
  /// Text is held in memory, as is each of its tokens.
  static constexpr int64_t kMostTextBytes = int64_t{1} << 30;

  Corpus() = default;
  Corpus(std::string_view key, std::span<const std::filesystem::path> entries, Format format);

  /// The key and its first file, for messages.
  const std::string& name() const { return name_; }
  bool has_text() const { return !texts_.empty() || !records_.empty(); }
  bool has_tokens() const { return !shards_.empty(); }
  /// All that a tokenizer will be given.
  std::vector<std::string_view> texts() const;

  /// `tokenizer` may be null if there is no text.
  Tokenized tokenize(const Tokenizer* tokenizer, int64_t vocab_size, int64_t seq_len) const;

 private:
  std::string name_;
  std::vector<TextFile> texts_;
  std::vector<RecordFile> records_;
  std::vector<Shard> shards_;
};

}  // namespace trainer::data
