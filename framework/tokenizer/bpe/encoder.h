#pragma once

#include "framework/tokenizer/bpe/merges.h"

namespace trainer::tokenizer::bpe {

/// Text to ids, as the `tokenizers` library gives them with add_special_tokens=False.
class Encoder {
 public:
  explicit Encoder(const Description& description);

  /// `text` must be valid UTF-8.
  std::vector<int32_t> encode(std::string_view text) const;

  /// As Tokenizer::find_cut. It tries where a word or a number ends, since no pre-tokenizer in use
  /// looks far across such a place, and takes one that no merge can cross.
  std::optional<Cut> find_cut(std::string_view text, size_t from) const;

 private:
  static constexpr int32_t kAbsent = -1;
  class Output;

  /// Whether the text before `at` is spelled as it would be alone, and no merge can cross there.
  bool breaks_at(std::string_view text, size_t at) const;
  std::vector<int32_t> spell_all(std::string_view text, Output out) const;
  std::string normalize(std::string_view text) const;
  void split(Piece piece, size_t step, Output& out) const;
  void spell(std::string_view word, Output& out) const;
  bool spell_as_bytes(char32_t letter, Output& out) const;

  std::vector<Normalizer> normalizers_;
  std::vector<Splitter> splitters_;
  AddedTokens raw_tokens_, normalized_tokens_;
  Merges merges_;

  std::vector<int32_t> letter_ids_;                       ///< By code point.
  std::array<int32_t, 256> fallback_ids_{};               ///< By byte.
  std::unordered_map<std::string, int32_t> whole_words_;  ///< Those that skip merging.
  size_t reach_ = 256;                                    ///< More bytes than any token stands for.
  int32_t unknown_;
  bool byte_level_, fuse_unknown_;
};

}  // namespace trainer::tokenizer::bpe
