#pragma once

// What happens to text before it is merged: normalizers rewrite it, and splitters cut it into
// words. All take valid UTF-8 that is not empty.

#include <functional>
#include <string>

#include "framework/tokenizer/bpe/pattern.h"

namespace trainer::tokenizer::bpe {

using Normalizer = std::function<std::string(std::string_view)>;

enum class NormalForm : uint8_t { Nfc, Nfd, Nfkc, Nfkd };
std::string normalized(NormalForm form, std::string_view text);
/// `from` must not be empty.
std::string replace_all(std::string_view text, std::string_view from, std::string_view to);

struct Piece {
  std::string_view text;
  bool is_first;  ///< Whether the whole input starts with it.

  /// `inner` lies within `text`.
  Piece part(std::string_view inner) const {
    return {inner, is_first && inner.data() == text.data()};
  }
};

using PieceSink = std::function<void(Piece)>;
using Splitter = std::function<void(Piece, const PieceSink&)>;

enum class Gaps : uint8_t { Keep, Drop };
/// Each match is a piece, and so may be what lies between two.
Splitter split_on(Pattern pattern, Gaps gaps);

/// Ends a piece after each `mark`, which is not empty.
Splitter split_after(std::string mark);

/// Starts each piece with a space, if it has none.
void add_prefix_space(Piece piece, const PieceSink& sink);

enum class Prepend : uint8_t { Always, First, Never };
/// SentencePiece's way: spaces become `mark`, which with `split` also starts a piece.
Splitter metaspace(std::string mark, Prepend prepend, bool split);

}  // namespace trainer::tokenizer::bpe
