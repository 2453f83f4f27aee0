#include "framework/data/formats/record_reader.h"

#include <memory>

#include "framework/data/formats/arrow_module.h"
#include "framework/data/formats/format.h"
#include "framework/data/formats/json_array.h"
#include "framework/io/json_line.h"
#include "framework/io/text_reader.h"

namespace trainer::data {
namespace {

ReadMore open_text(const std::filesystem::path& file, int64_t block_bytes) {
  return std::bind_front(&TextReader::append_to, std::make_shared<TextReader>(file, block_bytes));
}

}  // namespace

RecordReader open_records(const std::filesystem::path& file, const Options& options) {
  const int64_t block_bytes = options.work.chunk_bytes;
  const RecordFormat format = record_format_of(MappedFile(file));
  if (format == RecordFormat::JsonLines) return {open_text(file, block_bytes), "line"};
  if (format == RecordFormat::Json)
    return {split_json_records(file, open_text(file, block_bytes)), "record"};

  TableRequest request{.file = file,
                       .format = format,
                       .block_bytes = block_bytes,
                       .text_columns = options.fields.text_columns(),
                       .is_json = is_json};
  if (format == RecordFormat::Csv || format == RecordFormat::Tsv)
    request.text = open_text(file, block_bytes);
  return {open_table(request), "row"};
}

}  // namespace trainer::data
