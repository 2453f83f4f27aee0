#include <algorithm>
#include <memory>
#include <numeric>
#include <utility>

#include <arrow/extension_type.h>
#include <arrow/io/file.h>
#include <arrow/ipc/reader.h>
#include <arrow/record_batch.h>
#include <parquet/arrow/reader.h>
#include <parquet/arrow/schema.h>

#include "framework/arrow/json_text.h"
#include "framework/arrow/readers.h"
#include "framework/base/error.h"

namespace trainer::tables {
namespace {

using Batch = std::shared_ptr<arrow::RecordBatch>;
using File = std::shared_ptr<arrow::io::RandomAccessFile>;

void check(const arrow::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.message());
}

template <class T>
T checked(arrow::Result<T> result) {
  check(result.status());
  return std::move(result).ValueUnsafe();
}

/// Whether `type`, or a type inside it, passes `test`.
bool holds(const arrow::DataType& type, bool (*test)(arrow::Type::type)) {
  if (type.id() == arrow::Type::EXTENSION)
    return holds(*static_cast<const arrow::ExtensionType&>(type).storage_type(), test);
  if (type.id() == arrow::Type::DICTIONARY)
    return holds(*static_cast<const arrow::DictionaryType&>(type).value_type(), test);
  return test(type.id()) || std::ranges::any_of(type.fields(), [&](const auto& field) {
           return holds(*field->type(), test);
         });
}

/// Images, audio, embeddings and token ids, which may be far larger than the text beside them.
bool is_bulk(const arrow::DataType& type) {
  using Id = arrow::Type::type;
  const auto is_bytes = [](Id id) { return arrow::is_binary(id) || id == Id::BINARY_VIEW; };
  const auto is_text = [](Id id) { return arrow::is_string(id) || id == Id::STRING_VIEW; };
  const auto is_list = [](Id id) { return arrow::is_list_like(id) || arrow::is_list_view(id); };
  return holds(type, is_bytes) || (holds(type, is_list) && !holds(type, is_text));
}

std::vector<int> columns_to_read(const arrow::Schema& schema, const data::TableRequest& request) {
  std::vector<int> columns;
  for (int at = 0; at < schema.num_fields(); ++at) {
    const arrow::Field& field = *schema.field(at);
    if (std::ranges::count(request.text_columns, field.name()) > 0 || !is_bulk(*field.type()))
      columns.push_back(at);
  }
  return columns;
}

struct Batches {
  std::vector<std::string> names;  ///< Of all columns. A batch has only those that are read.
  std::function<Batch()> next;     ///< Null at the end.
};

void add_leaves(const parquet::arrow::SchemaField& field, std::vector<int>& leaves) {
  if (field.is_leaf()) leaves.push_back(field.column_index);
  for (const auto& child : field.children) add_leaves(child, leaves);
}

/// As many as take about `bytes` in the row group whose rows are largest.
int64_t rows_for_batch(const parquet::FileMetaData& metadata, std::span<const int> leaves,
                       int64_t bytes) {
  int64_t rows = 256;  // A dictionary hides how large the values are.
  for (int at = 0; at < metadata.num_row_groups(); ++at) {
    const auto group = metadata.RowGroup(at);
    double size = 0;
    for (const int leaf : leaves) size += group->ColumnChunk(leaf)->total_uncompressed_size();
    const double fitting = static_cast<double>(bytes) * group->num_rows() / std::max(size, 1.0);
    if (fitting > 0 && fitting < rows) rows = std::max<int64_t>(1, fitting);
  }
  return rows;
}

Batches open_parquet(const File& file, const data::TableRequest& request) {
  // By default, Arrow reads whole row groups ahead.
  parquet::ReaderProperties pages(arrow::system_memory_pool());
  pages.enable_buffered_stream();
  pages.set_page_checksum_verification(true);
  parquet::ArrowReaderProperties arrays;
  arrays.set_pre_buffer(false);
  arrays.set_arrow_extensions_enabled(true);
  parquet::arrow::FileReaderBuilder builder;
  check(builder.Open(file, pages));
  const std::shared_ptr reader =
      checked(builder.memory_pool(arrow::system_memory_pool())->properties(arrays)->Build());

  std::shared_ptr<arrow::Schema> schema;
  check(reader->GetSchema(&schema));
  std::vector<int> leaves;
  for (const int column : columns_to_read(*schema, request))
    add_leaves(reader->manifest().schema_fields.at(column), leaves);
  const auto metadata = reader->parquet_reader()->metadata();
  reader->set_batch_size(rows_for_batch(*metadata, leaves, request.block_bytes));
  std::vector<int> groups(reader->num_row_groups());
  std::iota(groups.begin(), groups.end(), 0);
  const std::shared_ptr batches = checked(reader->GetRecordBatchReader(groups, leaves));
  return {schema->field_names(), [reader, batches, left = metadata->num_rows()]() mutable {
            Batch batch = checked(batches->Next());
            left -= batch ? batch->num_rows() : 0;
            if (!batch && left != 0) throw std::runtime_error("its footer counts other rows");
            return batch;
          }};
}

arrow::ipc::IpcReadOptions ipc_options(std::vector<int> columns = {}) {
  return {.memory_pool = arrow::system_memory_pool(),
          .included_fields = std::move(columns),
          .use_threads = false};
}

Batches open_ipc_file(const File& file, const data::TableRequest& request) {
  using Reader = arrow::ipc::RecordBatchFileReader;
  const auto schema = checked(Reader::Open(file, ipc_options()))->schema();
  const auto reader = checked(Reader::Open(file, ipc_options(columns_to_read(*schema, request))));
  return {schema->field_names(), [reader, at = 0]() mutable {
            return at < reader->num_record_batches() ? checked(reader->ReadRecordBatch(at++))
                                                     : nullptr;
          }};
}

Batches open_ipc_stream(const File& file, const data::TableRequest& request) {
  // Arrow takes a stream that is cut between two batches for a whole one.
  constexpr std::string_view kEnd("\xff\xff\xff\xff\0\0\0\0", 8);
  const int64_t size = checked(file->GetSize());
  check(file->Seek(std::max<int64_t>(size - std::ssize(kEnd), 0)));
  if (checked(file->Read(kEnd.size()))->ToString() != kEnd)
    throw std::runtime_error("the stream has no end marker");

  const auto open = [&](std::vector<int> columns) {
    check(file->Seek(0));
    return checked(
        arrow::ipc::RecordBatchStreamReader::Open(file, ipc_options(std::move(columns))));
  };
  const auto schema = open({})->schema();
  return {schema->field_names(), [file, size, reader = open(columns_to_read(*schema, request))] {
            Batch batch = checked(reader->Next());
            if (!batch && checked(file->Tell()) != size)
              throw std::runtime_error("it goes on after the end of its stream");
            return batch;
          }};
}

class Rows {
 public:
  explicit Rows(data::TableRequest request) : request_(std::move(request)) {
    naming_the_file([&] {
      const File file =
          checked(arrow::io::ReadableFile::Open(request_.file, arrow::system_memory_pool()));
      if (request_.format == data::RecordFormat::Parquet) {
        batches_ = open_parquet(file, request_);
      } else if (request_.format == data::RecordFormat::ArrowFile) {
        batches_ = open_ipc_file(file, request_);
      } else {
        batches_ = open_ipc_stream(file, request_);
      }
    });
    keys_ = keys_of(batches_.names, request_.file);
  }

  bool operator()(std::string& lines) {
    const size_t start = lines.size();
    naming_the_file([&] {
      while (std::ssize(lines) < static_cast<int64_t>(start) + request_.block_bytes && has_row())
        append_row(lines);
    });
    return lines.size() > start;
  }

 private:
  void naming_the_file(const std::function<void()>& work) const {
    try {
      work();
    } catch (const std::bad_alloc&) {
      throw;
    } catch (const std::exception& error) {
      const std::string_view cause = error.what();
      reject("{}: is corrupt or truncated{} ({:.200}). Download or copy the file again.",
             request_.file.string(), rows_ > 0 ? fmt::format(" after row {}", rows_) : "",
             cause.substr(0, cause.find('\n')));
    }
  }

  bool has_row() {
    while (at_ == batch_rows_ && batches_.next) {
      columns_.clear();
      const Batch batch = batches_.next();
      if (!batch) {
        batches_.next = nullptr;
        break;
      }
      check(batch->ValidateFull());  // Arrow trusts the offsets in a file.
      for (const std::string& name : batches_.names)
        columns_.push_back(batch->GetColumnByName(name));
      at_ = 0;
      batch_rows_ = batch->num_rows();
    }
    return at_ < batch_rows_;
  }

  void append_row(std::string& lines) {
    const ValueWriter writer{lines, request_.is_json};
    lines += '{';
    for (size_t column = 0; column < keys_.size(); ++column) {
      if (column > 0) lines += ',';
      lines += keys_[column];
      if (columns_[column]) {
        writer.write(*columns_[column], at_);
      } else {
        lines += "null";
      }
    }
    lines += "}\n";
    ++at_;
    ++rows_;
  }

  data::TableRequest request_;
  Batches batches_;
  std::vector<std::string> keys_;
  arrow::ArrayVector columns_;  // of the batch; null for those that are not read
  int64_t at_ = 0, batch_rows_ = 0, rows_ = 0;
};

}  // namespace

data::ReadMore open_columnar(const data::TableRequest& request) { return Rows(request); }

}  // namespace trainer::tables
