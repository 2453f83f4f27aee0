#pragma once

#include "framework/data/record_file.h"
#include "framework/data/tokenized.h"
#include "framework/data/tokenizer.h"

namespace trainer::data {

/// What ends a record for `bytes` and `chars`, which have no EOS.
inline constexpr std::string_view kRecordEnd = "\n";

/// Each record becomes a BOS if the model uses one, its text, and an EOS. Texts form one stream.
/// Prompts with completions become examples of at most `seq_len` + 1 tokens.
Tokenized tokenize_records(std::span<const RecordFile> files, const Tokenizer& tokenizer,
                           int64_t vocab_size, int64_t seq_len);

}  // namespace trainer::data
