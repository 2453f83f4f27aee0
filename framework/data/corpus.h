#pragma once

#include "framework/data/options.h"
#include "framework/data/text_file.h"

namespace trainer::data {

/// The files under one config key: all text, or all tokens.
class Corpus {
 public:
  /// Text is held in memory, as is each of its tokens.
  static constexpr int64_t kMostTextBytes = int64_t{1} << 30;

  Corpus() = default;
  Corpus(std::string_view key, std::span<const std::filesystem::path> entries, Format format);

  /// The key and its first file, for messages.
  const std::string& name() const { return name_; }
  const std::vector<TextFile>& texts() const { return texts_; }
  bool has_text() const { return !texts_.empty(); }
  bool has_tokens() const { return !shards_.empty(); }

  /// `tokenizer` may be null if there is no text.
  TokenStream stream(const Tokenizer* tokenizer, int64_t vocab_size) const;

 private:
  std::string name_;
  std::vector<TextFile> texts_;
  std::vector<Shard> shards_;
};

}  // namespace trainer::data
