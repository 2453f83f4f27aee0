#pragma once

#include <optional>

#include "framework/tokenizer/tokenizer.h"

namespace trainer::tokenizer::chat {

/// Bytes of a text.
struct Span {
  size_t begin = 0, end = 0;
};

/// The part of `text` that each of its `ids` stands for. A space that the tokenizer adds is an
/// empty span, and what it drops is in none. Empty if the ids do not decode to anything like the
/// text.
std::optional<std::vector<Span>> token_spans(const Tokenizer& tokenizer, std::string_view text,
                                             std::span<const int32_t> ids);

}  // namespace trainer::tokenizer::chat
