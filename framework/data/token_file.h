#pragma once

#include "framework/data/mapped_file.h"
#include "framework/data/token_stream.h"

namespace trainer::data {

/// True for any of llm.c's files, be it tokens, weights or a tokenizer.
bool has_llmc_header(const MappedFile& file);

/// The tokens of a .bin file, in place: bare uint16, or as llm.c's header or Megatron's index
/// describes them.
Shard map_tokens(const MappedFile& file);

}  // namespace trainer::data
