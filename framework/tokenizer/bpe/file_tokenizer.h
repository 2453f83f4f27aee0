#pragma once

#include <atomic>
#include <mutex>

#include "framework/tokenizer/tokenizer.h"

namespace trainer::tokenizer::bpe {

/// The tokenizer that a tokenizer.json describes.
class FileTokenizer final : public Tokenizer {
 public:
  /// The first line of its saved form. Each file follows as "SIZE NAME\n" and its bytes.
  static constexpr std::string_view kSavedHeader = "{\"type\":\"huggingface\"}\n";

  FileTokenizer(TokenizerFiles files, std::string source);
  ~FileTokenizer() override;

  /// The files in what `serialize` gave.
  static TokenizerFiles unpack(std::string_view saved);

  int64_t vocab_size() const override;
  std::vector<int32_t> encode(std::string_view text) const override;
  std::vector<int32_t> encode_prompt(std::string_view text) const override;
  std::optional<Cut> find_cut(std::string_view text, size_t from) const override;
  std::string decode(std::span<const int32_t> ids) const override;
  std::string decode_next(int32_t id) const override;
  TokenKind kind_of(int32_t id) const override;
  std::vector<int32_t> stop_ids() const override;
  std::vector<int32_t> declared_ids() const override;
  std::string serialize() const override;
  TokenizerFiles files() const override { return files_; }

 private:
  struct Parsed;
  const Parsed& parsed() const;

  TokenizerFiles files_;
  std::string source_;
  mutable std::mutex mutex_;
  mutable std::atomic<bool> is_parsed_ = false;
  mutable std::unique_ptr<const Parsed> parsed_;
};

}  // namespace trainer::tokenizer::bpe
