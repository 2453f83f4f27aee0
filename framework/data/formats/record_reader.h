#pragma once

// Records of any format, as JSON Lines.

#include <functional>
#include <string>
#include <string_view>

#include "framework/data/options.h"

namespace trainer::data {

/// Appends the next part of a text. False if the text had ended before.
using ReadMore = std::function<bool(std::string& text)>;

/// No word, line or record may be longer.
inline constexpr int64_t kMaxRecordBytes = int64_t{1} << 30;

struct RecordReader {
  /// Gives one line for each unit of the file. A row that is no record, such as a header, is blank.
  ReadMore read;
  std::string_view unit;  ///< "line", "record" or "row"
};

/// Failures, now or on reading, are InputErrors that name the file.
RecordReader open_records(const std::filesystem::path& file, const Options& options);

}  // namespace trainer::data
