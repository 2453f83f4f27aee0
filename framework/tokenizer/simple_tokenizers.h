#pragma once

// The tokenizers that need no file.

#include "framework/tokenizer/tokenizer.h"

namespace trainer::tokenizer {

/// An id is a byte of UTF-8.
class ByteTokenizer final : public Tokenizer {
 public:
  int64_t vocab_size() const override { return 256; }
  std::vector<int32_t> encode(std::string_view text) const override;
  std::string decode(std::span<const int32_t> ids) const override;
  std::string serialize() const override;
};

/// An id is a code point's rank in the vocabulary.
class CharTokenizer final : public Tokenizer {
 public:
  /// The vocabulary is every code point in `text`, sorted.
  explicit CharTokenizer(std::string_view text);

  /// The vocabulary, in order.
  std::string characters() const;

  int64_t vocab_size() const override { return std::ssize(characters_); }
  std::vector<int32_t> encode(std::string_view text) const override;
  std::string decode(std::span<const int32_t> ids) const override;
  std::string serialize() const override;

 private:
  static constexpr int32_t kAbsent = -1;

  std::vector<std::string> characters_;  ///< By id, as UTF-8.
  std::vector<int32_t> ids_;             ///< By code point.
};

}  // namespace trainer::tokenizer
