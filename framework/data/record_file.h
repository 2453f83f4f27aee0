#pragma once

#include <optional>
#include <string>
#include <vector>

#include "framework/data/mapped_file.h"

namespace trainer::data {

/// One line of JSON Lines.
struct Record {
  int64_t line = 0;
  /// Its "text", or its "prompt" and then its "completion".
  std::string text;
  std::optional<size_t> prompt_bytes;
};

struct RecordFile {
  /// Skips blank lines. Throws an InputError that names the first line that is no record.
  explicit RecordFile(const MappedFile& file);

  std::filesystem::path path;
  std::vector<Record> records;
};

}  // namespace trainer::data
