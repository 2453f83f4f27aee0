#pragma once

#include <vector>

#include "framework/data/text/chunks.h"
#include "framework/io/json_line.h"

namespace trainer::data {

/// One line of JSON Lines.
struct Record {
  int64_t line = 0;
  /// Its "text", or its "prompt" and then its "completion".
  std::string text;
  std::optional<size_t> prompt_bytes;
};

struct Records {
  std::vector<Record> all;
  FieldNames ignored;
};

/// Of a chunk of whole lines, less the blank ones. Throws an InputError that names the first line
/// that is no record, or has a field that changes its meaning.
Records records_in(const Chunk& chunk, const std::filesystem::path& file,
                   const FieldOptions& chosen);

}  // namespace trainer::data
