#pragma once

#include <optional>

#include "framework/tokenizer/jinja/value.h"
#include "framework/tokenizer/tokenizer.h"

namespace trainer::tokenizer::chat {

/// The variables such as `bos_token` that a tokenizer's files give its template. `eos` stands in
/// where they name no eos_token.
jinja::Entries token_variables(const Tokenizer& tokenizer, std::optional<int32_t> eos);

}  // namespace trainer::tokenizer::chat
