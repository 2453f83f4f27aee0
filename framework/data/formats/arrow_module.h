#pragma once

// The interface to libtrainer_arrow.so (framework/arrow/). Apache Arrow is large, so it is loaded
// only when a job reads Parquet, Arrow or CSV.

#include <vector>

#include "framework/data/formats/format.h"
#include "framework/data/formats/record_reader.h"

namespace trainer::data {

struct TableRequest {
  std::filesystem::path file;
  RecordFormat format;
  int64_t block_bytes;  ///< About how much to give at a time.
  /// These are read whatever their type. Other columns with binary data, and lists of numbers, are
  /// given as null.
  std::vector<std::string> text_columns;
  bool (*is_json)(std::string_view text);
  ReadMore text;  ///< Of CSV or TSV, as TextReader gives it.
};

}  // namespace trainer::data

/// The module's one export, which gives the rows as JSON Lines.
extern "C" [[gnu::visibility("default")]] void trainer_open_table(
    const trainer::data::TableRequest& request, trainer::data::ReadMore& rows);
