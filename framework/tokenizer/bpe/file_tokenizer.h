#pragma once

// The tokenizer that a tokenizer.json describes.

#include "framework/tokenizer/tokenizer.h"

namespace trainer::tokenizer::bpe {

/// The first line of its saved form. Each file follows as "SIZE NAME\n" and its bytes.
inline constexpr std::string_view kSavedHeader = "{\"type\":\"huggingface\"}\n";

std::shared_ptr<const Tokenizer> make_file_tokenizer(TokenizerFiles files, std::string source);

/// The files in what its `serialize` gave.
TokenizerFiles unpack(std::string_view saved);

}  // namespace trainer::tokenizer::bpe
