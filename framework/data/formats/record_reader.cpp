#include "framework/data/formats/record_reader.h"

#include <memory>

#include <dlfcn.h>

#include "framework/base/error.h"
#include "framework/base/installed_files.h"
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

ReadMore open_table(const TableRequest& request) {
  // The module stays loaded, as the reader that it returns is its code.
  const std::unique_ptr<void, int (*)(void*)> module(
      dlopen(shipped_module("libtrainer_arrow.so").c_str(), RTLD_NOW | RTLD_NODELETE), dlclose);
  void* const entry = module ? dlsym(module.get(), "trainer_open_table") : nullptr;
  if (entry == nullptr) {
    reject(
        "{}: Parquet, Arrow and CSV are read by Apache Arrow, which this build lacks ({}). Build "
        "with it, as docs/installing.md describes, or save the data as JSON Lines.",
        request.file.string(), dlerror());
  }
  ReadMore rows;
  reinterpret_cast<decltype(&trainer_open_table)>(entry)(request, rows);
  return rows;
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
