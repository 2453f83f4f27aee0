// Arrow's CSV parser, without its table reader, which guesses types and limits the size of a row.

#include <algorithm>
#include <cctype>
#include <utility>

#include <arrow/csv/parser.h>
#include <arrow/memory_pool.h>

#include "framework/arrow/json_text.h"
#include "framework/arrow/readers.h"
#include "framework/base/error.h"

namespace trainer::tables {
namespace {

constexpr size_t kNowhere = std::string_view::npos;
constexpr std::string_view kBlank = " \t,;";

std::string trimmed(std::string_view name) {
  name.remove_prefix(std::min(name.find_first_not_of(' '), name.size()));
  return std::string(name.substr(0, name.find_last_not_of(' ') + 1));
}

/// People head a column "Prompt". A name stays if it is `chosen`, or another column has its lower
/// case.
void lower_names(std::vector<std::string>& names, std::span<const std::string> chosen) {
  for (std::string& name : names) {
    std::string lower = name;
    for (char& letter : lower) letter = std::tolower(static_cast<unsigned char>(letter));
    if (std::ranges::count(chosen, name) + std::ranges::count(names, lower) == 0) name = lower;
  }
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
      if (at >= rows.size() - 1) return kNowhere;  // The cell goes on in a later block.
      ++at;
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
                    const std::function<void(std::string_view, bool is_quoted)>& visit) const {
    check(parser.VisitColumn(
        column, [&](const uint8_t* bytes, uint32_t size, bool is_quoted, auto... /*more*/) {
          visit({reinterpret_cast<const char*>(bytes), size}, is_quoted);
          return arrow::Status::OK();
        }));
  }

  void read_header(std::string& lines) {
    for (size_t end = 0; keys_.empty() && (end = text_.find('\n')) != kNowhere;) {
      const std::string_view line(text_.data(), end);
      // Excel takes "sep=;" above the header as the delimiter.
      if (line.find_first_not_of(kBlank) == kNowhere || (line.starts_with("sep=") && end == 5)) {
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
    for (int column = 0; column < parser.num_cols(); ++column) {
      visit_column(parser, column, [&](std::string_view name, bool is_quoted) {
        if (column == 1) has_spaced_delimiter_ = !is_quoted && name.starts_with(' ');
        names.push_back(trimmed(name));
      });
    }
    lower_names(names, request_.text_columns);
    keys_ = keys_of(names, request_.file);
    drop(bytes, 1);
    return true;
  }

  /// False if `text_` has no whole row.
  bool read_rows(std::string& lines) {
    std::vector<arrow::csv::InvalidRow> skipped;
    arrow::csv::ParseOptions options = options_;
    options.invalid_row_handler = [&](const arrow::csv::InvalidRow& row) {
      skipped.push_back(row);
      return arrow::csv::InvalidRowResult::Skip;
    };
    const int columns = static_cast<int>(keys_.size());
    constexpr int kCellsAtOnce = 1 << 16;
    arrow::csv::BlockParser parser(arrow::system_memory_pool(), options, columns, rows_ + 1,
                                   1 + kCellsAtOnce / columns);
    const size_t bytes = parse(parser);
    const std::vector<std::string> records = records_of(parser);
    auto record = records.begin();
    auto invalid = skipped.begin();
    for (int64_t row = rows_ + 1; record != records.end() || invalid != skipped.end(); ++row) {
      if (invalid != skipped.end() && (invalid->number == row || record == records.end())) {
        require_blank(*invalid++);
      } else {
        lines += *record++;
      }
      lines += '\n';
    }
    drop(bytes, std::ssize(records) + std::ssize(skipped));
    return bytes > 0;
  }

  void require_blank(const arrow::csv::InvalidRow& row) const {
    if (row.text.find_first_not_of(kBlank) == kNowhere) return;
    reject(
        "{}: row {} has {} cells, but the header has {}. The first row must name the columns, and "
        "a cell with a {} or a line break must be in quotes.",
        request_.file.string(), row.number, row.actual_columns, row.expected_columns,
        options_.delimiter == '\t' ? "tab" : fmt::format("'{}'", options_.delimiter));
  }

  /// Of an unquoted cell that follows ", ".
  std::string_view without_space(std::string_view cell) const {
    if (cell.starts_with(" \"")) {
      reject(
          "{}: has a space between a delimiter and the quote of the cell {:.60}. Remove the spaces "
          "after the delimiters.",
          request_.file.string(), cell.substr(1));
    }
    return cell.substr(cell.starts_with(' ') ? 1 : 0);
  }

  /// One for each row, and empty for a row of empty cells.
  std::vector<std::string> records_of(const arrow::csv::BlockParser& parser) const {
    std::vector<std::string> rows(parser.num_rows());
    std::vector<bool> has_text(rows.size());
    for (int column = 0; column < parser.num_cols(); ++column) {
      size_t row = 0;
      visit_column(parser, column, [&](std::string_view cell, bool is_quoted) {
        if (has_spaced_delimiter_ && column > 0 && !is_quoted) cell = without_space(cell);
        (rows[row] += column == 0 ? '{' : ',') += keys_[column];
        append_string(cell, rows[row]);
        if (!cell.empty()) has_text[row] = true;
        ++row;
      });
    }
    for (size_t row = 0; row < rows.size(); ++row) rows[row] = has_text[row] ? rows[row] + '}' : "";
    return rows;
  }

  data::TableRequest request_;
  arrow::csv::ParseOptions options_;
  std::vector<std::string> keys_;  // empty until the header is read
  std::string text_;               // read, but not yet parsed
  int64_t rows_ = 0, line_ = 1;
  bool has_ended_ = false;
  bool has_spaced_delimiter_ = false;  // as the header "a, b" has
};

}  // namespace

data::ReadMore open_csv(const data::TableRequest& request) { return CsvRows(request); }

}  // namespace trainer::tables
