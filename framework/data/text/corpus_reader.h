#pragma once

#include "framework/data/text/chat_format.h"
#include "framework/data/text/corpus.h"

namespace trainer::data {

/// Tokenizes a job's corpora, with one chat template for all of them.
class CorpusReader {
 public:
  /// If any of `corpora` was prepared with a template of its own, that is the one.
  CorpusReader(Options options, const tokenizer::Tokenizer* tokenizer, int64_t vocab_size,
               std::span<const Corpus> corpora);

  /// Also logs what it has found in the records.
  StoredTokens read(const Corpus& corpus);

  /// Empty unless it is a prepared file's.
  const std::string& adopted_template() const { return adopted_template_; }
  std::optional<std::string> chat_date() const { return chat_ ? chat_->date() : std::nullopt; }

 private:
  void adopt(const Corpus& corpus, bool is_first);
  void note_findings(const Corpus& corpus, const StoredTokens& stored) const;

  Options options_;
  const tokenizer::Tokenizer* tokenizer_;
  int64_t vocab_size_;
  std::string adopted_template_;
  std::unique_ptr<ChatFormat> chat_;
};

}  // namespace trainer::data
