// Arrow's CSV parser, without its table reader, which guesses types and limits the size of a row.

#include <algorithm>
#include <optional>
#include <utility>

#include <arrow/csv/parser.h>
#include <arrow/memory_pool.h>

#include "framework/arrow/json_text.h"
#include "framework/arrow/readers.h"
#include "framework/base/error.h"

namespace trainer::tables {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

std::string trimmed(std::string_view name) {
  name.remove_prefix(std::min(name.find_first_not_of(' '), name.size()));
  return std::string(name.substr(0, name.find_last_not_of(' ') + 1));
}

/// Spreadsheets write semicolons where a comma is the decimal point.
char delimiter_in(std::string_view header) {
  bool is_quoted = false;
  std::string found;
  for (const char letter : header) {
    is_quoted ^= letter == '"';
    if (!is_quoted) found += letter;
  }
  for (const char delimiter : {'\t', ';', ',', '|'}) {
    if (found.find(delimiter) != kNowhere) return delimiter;
  }
  return ',';
}

/// Where a quoted cell begins that does not end at its closing quote. Arrow would accept it, and so
/// let a stray quote swallow the rows up to the next one.
size_t find_stray_quote(std::string_view rows, char delimiter) {
  const auto separates = [&](size_t at) { return rows[at] == delimiter || rows[at] == '\n'; };
  for (size_t at = rows.find('"'); at != kNowhere; at = rows.find('"', at + 1)) {
    if (at > 0 && !separates(at - 1)) continue;
    const size_t start = at;
    do {
      at = rows.find('"', at + 1);
      if (at == kNowhere || ++at == rows.size()) return kNowhere;  // The cell goes on later.
    } while (rows[at] == '"');
    if (!separates(at)) return start;
  }
  return kNowhere;
}

class CsvRows {
 public:
  explicit CsvRows(data::TableRequest request) : request_(std::move(request)) {
    options_.newlines_in_values = true;
    options_.ignore_empty_lines = false;  // They count as rows.
  }

  bool operator()(std::string& lines) {
    // Parsing starts again at each block, so a long row must not be tried after every one.
    const size_t enough = 2 * text_.size();
    while (!has_ended_ && text_.size() <= enough) has_ended_ = !request_.text(text_);
    if (text_.empty()) return false;
    const size_t before = text_.size();
    if (keys_.empty()) read_header(lines);
    while (!keys_.empty() && read_rows(lines)) {
    }
    if (text_.size() == before && (has_ended_ || std::ssize(text_) > data::kMaxRecordBytes)) {
      reject("{}: row {} opens a quote that is never closed. If the file is not truncated, {}",
             request_.file.string(), rows_ + 1, kQuoteRemedy);
    }
    return true;
  }

 private:
  static constexpr std::string_view kQuoteRemedy =
      R"(write a cell that has quotes as "He said ""hi"".", as spreadsheets do.)";

  void drop(size_t bytes, int64_t rows) {
    line_ += std::count(text_.begin(), text_.begin() + bytes, '\n');
    rows_ += rows;
    text_.erase(0, bytes);
  }

  /// Returns how many bytes of `text_` the rows in `parser` take.
  size_t parse(arrow::csv::BlockParser& parser) const {
    if (const size_t at = find_stray_quote(text_, options_.delimiter); at != kNowhere) {
      reject("{}: line {} has a cell that starts with a quote, but does not end with one; {}",
             request_.file.string(), line_ + std::count(text_.begin(), text_.begin() + at, '\n'),
             kQuoteRemedy);
    }
    uint32_t bytes = 0;
    check(parser.Parse(text_, &bytes));
    return bytes;
  }

  void check(const arrow::Status& status) const {
    if (!status.ok()) reject("{}: {:.200}", request_.file.string(), status.message());
  }

  void visit_column(const arrow::csv::BlockParser& parser, int column,
                    const std::function<void(std::string_view)>& visit) const {
    check(parser.VisitColumn(column, [&](const uint8_t* bytes, uint32_t size, auto... /*flags*/) {
      visit({reinterpret_cast<const char*>(bytes), size});
      return arrow::Status::OK();
    }));
  }

  void read_header(std::string& lines) {
    for (size_t end = 0; keys_.empty() && (end = text_.find('\n')) != kNowhere;) {
      const std::string_view line(text_.data(), end);
      // Excel takes "sep=;" above the header as the delimiter.
      if (line.find_first_not_of(" \t,;") == kNowhere || (line.starts_with("sep=") && end == 5)) {
        drop(end + 1, 1);
      } else {
        options_.delimiter = request_.format == data::RecordFormat::Tsv ? '\t' : delimiter_in(line);
        if (!read_names()) return;
      }
      lines += '\n';
    }
  }

  bool read_names() {
    arrow::csv::BlockParser parser(arrow::system_memory_pool(), options_, -1, 1, 1);
    const size_t bytes = parse(parser);
    if (parser.num_rows() == 0) return false;
    std::vector<std::string> names;
    for (int column = 0; column < parser.num_cols(); ++column)
      visit_column(parser, column, [&](std::string_view name) { names.push_back(trimmed(name)); });
    keys_ = keys_of(names, request_.file);
    drop(bytes, 1);
    return true;
  }

  /// False if `text_` has no whole row.
  bool read_rows(std::string& lines) {
    std::optional<arrow::csv::InvalidRow> invalid;
    arrow::csv::ParseOptions options = options_;
    options.invalid_row_handler = [&](const arrow::csv::InvalidRow& row) {
      if (!invalid) invalid.emplace(row);
      return arrow::csv::InvalidRowResult::Skip;
    };
    const int columns = static_cast<int>(keys_.size());
    constexpr int kCellsAtOnce = 1 << 16;
    arrow::csv::BlockParser parser(arrow::system_memory_pool(), options, columns, rows_ + 1,
                                   1 + kCellsAtOnce / columns);
    const size_t bytes = parse(parser);
    if (invalid) {
      reject(
          "{}: row {} has {} cells, but the header has {}. The first row must name the columns, "
          "and "
          "a cell with a {} or a line break must be in quotes.",
          request_.file.string(), invalid->number, invalid->actual_columns, columns,
          options_.delimiter == '\t' ? "tab" : fmt::format("'{}'", options_.delimiter));
    }
    append_rows(parser, lines);
    drop(bytes, parser.num_rows());
    return bytes > 0;
  }

  void append_rows(const arrow::csv::BlockParser& parser, std::string& lines) const {
    std::vector<std::string> rows(parser.num_rows());
    std::vector<bool> has_text(rows.size());
    for (int column = 0; column < parser.num_cols(); ++column) {
      size_t row = 0;
      visit_column(parser, column, [&](std::string_view cell) {
        (rows[row] += column == 0 ? '{' : ',') += keys_[column];
        append_string(cell, rows[row]);
        if (!cell.empty()) has_text[row] = true;
        ++row;
      });
    }
    for (size_t row = 0; row < rows.size(); ++row)
      lines += has_text[row] ? rows[row] + "}\n" : "\n";
  }

  data::TableRequest request_;
  arrow::csv::ParseOptions options_;
  std::vector<std::string> keys_;  // empty until the header is read
  std::string text_;               // read, but not yet parsed
  int64_t rows_ = 0, line_ = 1;
  bool has_ended_ = false;
};

}  // namespace

data::ReadMore open_csv(const data::TableRequest& request) { return CsvRows(request); }

}  // namespace trainer::tables
