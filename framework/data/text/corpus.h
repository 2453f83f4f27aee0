#pragma once

#include "framework/data/formats/prepared.h"
#include "framework/data/formats/records.h"
#include "framework/data/text/text_tokens.h"

namespace trainer::data {

/// Files that are read as one: all plain text, all JSON Lines, all tokens, or all prepared.
class Corpus {
 public:
  /// `key` is the config key, and data.path leaves out the files of data.val_path.
  Corpus(std::string_view key, std::span<const std::filesystem::path> entries,
         const Options& options);

  /// The key and its first file, for messages.
  const std::string& name() const { return name_; }
  /// Auto if there are no files.
  Format format() const { return format_; }
  bool has_text() const { return format_ == Format::Text || format_ == Format::Jsonl; }
  /// Whether each sample is a record, and not a window of a stream. It may read the first record.
  bool has_records() const;
  bool has_conversations() const;
  /// Whether the files say where their documents start, and may have more than one.
  bool has_documents() const;
  /// Token files do not say so, but may have an EOS after each document.
  bool is_bare_tokens() const;
  /// Those of token files or prepared files; none for text.
  const StoredTokens& mapped_tokens() const { return mapped_.tokens; }
  bool has_prepared_prompts() const { return !mapped_.tokens.pairs.empty(); }
  /// The one that prepared files were made with. May be null.
  const std::shared_ptr<const tokenizer::Tokenizer>& own_tokenizer() const {
    return own_tokenizer_;
  }

  /// As Splits::misreadings, for the choice of files and their format.
  const std::vector<std::string>& misreadings() const { return misreadings_; }

  /// Each character of the text, once.
  std::string characters() const;
  /// `tokenizer` may be null if there is no text, and `chat` if that has no conversations.
  StoredTokens tokens(const tokenizer::Tokenizer* tokenizer, const ChatFormat* chat,
                      int64_t vocab_size) const;

 private:
  void add_prepared(const MappedFile& file);
  RecordKind record_kind() const;
  TextFiles text_files() const { return {paths_, format_ == Format::Jsonl, name_}; }

  const Options& options_;
  std::string name_;
  std::vector<std::filesystem::path> paths_;
  std::vector<std::string> misreadings_;
  Format format_ = Format::Auto;
  mutable std::optional<RecordKind> record_kind_;
  Prepared mapped_;
  std::shared_ptr<const tokenizer::Tokenizer> own_tokenizer_;
};

}  // namespace trainer::data
