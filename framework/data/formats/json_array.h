#pragma once

#include "framework/data/formats/record_reader.h"

namespace trainer::data {

/// Puts each object of a JSON array, or of a series of objects, on one line. It only finds where
/// they end, so that the JSON library can parse them on many threads and never holds them all.
ReadMore split_json_records(const std::filesystem::path& file, ReadMore text);

}  // namespace trainer::data
