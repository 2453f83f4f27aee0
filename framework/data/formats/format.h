#pragma once

#include "framework/data/options.h"
#include "framework/io/mapped_file.h"

namespace trainer::data {

/// How a file stores its records. Json is an array of them, or a series of indented objects.
enum class RecordFormat : uint8_t { JsonLines, Json, Csv, Tsv, Parquet, ArrowFile, ArrowStream };

/// The extension in lower case, less that of any compression: ".csv" for "a.CSV.gz".
std::string data_extension_of(const std::filesystem::path& path);

bool is_named_as_records(const std::filesystem::path& path);

/// Never Auto, and Jsonl for records in any format. Throws an InputError for a file of a kind that
/// cannot be read. An `asked` format overrules the file's name, but not a signature in its first
/// bytes.
Format format_of(const MappedFile& file, Format asked);

/// Of a file whose format_of is Jsonl.
RecordFormat record_format_of(const MappedFile& file);

}  // namespace trainer::data
