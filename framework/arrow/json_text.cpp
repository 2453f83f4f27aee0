#include "framework/arrow/json_text.h"

#include <algorithm>
#include <iterator>
#include <optional>
#include <set>

#include <arrow/array.h>
#include <arrow/extension_type.h>
#include <arrow/scalar.h>

#include "framework/base/error.h"

namespace trainer::tables {
namespace {

using arrow::Type;

std::optional<std::string_view> string_at(const arrow::Array& array, int64_t at) {
  switch (array.type_id()) {
    case Type::STRING:
    case Type::BINARY:
      return static_cast<const arrow::BinaryArray&>(array).GetView(at);
    case Type::LARGE_STRING:
    case Type::LARGE_BINARY:
      return static_cast<const arrow::LargeBinaryArray&>(array).GetView(at);
    case Type::STRING_VIEW:
    case Type::BINARY_VIEW:
      return static_cast<const arrow::BinaryViewArray&>(array).GetView(at);
    default:
      return std::nullopt;
  }
}

/// As Arrow prints it.
std::string text_at(const arrow::Array& array, int64_t at) {
  if (const auto text = string_at(array, at)) return std::string(*text);
  const auto scalar = array.GetScalar(at);
  if (!scalar.ok()) throw std::runtime_error(scalar.status().message());
  return (*scalar)->ToString();
}

}  // namespace

void append_string(std::string_view text, std::string& out) {
  out += '"';
  for (const char letter : text) {
    if (letter == '\n') {
      out += "\\n";
    } else if (static_cast<unsigned char>(letter) < ' ') {
      out += fmt::format("\\u{:04x}", static_cast<int>(letter));
    } else {
      if (letter == '"' || letter == '\\') out += '\\';
      out += letter;
    }
  }
  out += '"';
}

std::vector<std::string> keys_of(std::span<const std::string> names,
                                 const std::filesystem::path& file) {
  std::vector<std::string> keys;
  std::set<std::string_view> seen;
  for (const std::string& name : names) {
    if (!name.empty() && !seen.insert(name).second)
      reject(R"({}: has two columns named "{:.60}". Rename one.)", file.string(), name);
    append_string(name, keys.emplace_back());
    keys.back() += ':';
  }
  return keys;
}

void ValueWriter::write(const arrow::Array& array, int64_t at) const {
  if (array.IsNull(at)) {
    out += "null";
    return;
  }
  if (const auto text = string_at(array, at)) return append_string(*text, out);
  if (arrow::is_integer(array.type_id()) || arrow::is_floating(array.type_id()))
    return write_number(array, at);
  switch (array.type_id()) {
    case Type::BOOL:
      out += static_cast<const arrow::BooleanArray&>(array).Value(at) ? "true" : "false";
      return;
    case Type::STRUCT:
      return write_struct(static_cast<const arrow::StructArray&>(array), at);
    case Type::MAP:
      return write_map(static_cast<const arrow::MapArray&>(array), at);
    case Type::LIST:
      return write_list<arrow::ListArray>(array, at);
    case Type::LARGE_LIST:
      return write_list<arrow::LargeListArray>(array, at);
    case Type::FIXED_SIZE_LIST:
      return write_list<arrow::FixedSizeListArray>(array, at);
    case Type::LIST_VIEW:
      return write_list<arrow::ListViewArray>(array, at);
    case Type::LARGE_LIST_VIEW:
      return write_list<arrow::LargeListViewArray>(array, at);
    case Type::DICTIONARY: {
      const auto& coded = static_cast<const arrow::DictionaryArray&>(array);
      return write(*coded.dictionary(), coded.GetValueIndex(at));
    }
    case Type::EXTENSION:
      return write_extension(static_cast<const arrow::ExtensionArray&>(array), at);
    default:
      return append_string(text_at(array, at), out);  // dates, times and decimals
  }
}

void ValueWriter::write_number(const arrow::Array& array, int64_t at) const {
  const std::string digits = text_at(array, at);
  if (digits.find('n') != std::string::npos) {  // nan or inf
    out += "null";
    return;
  }
  out += digits;
  // Chat templates print 2.0 and 2 differently.
  if (arrow::is_floating(array.type_id()) && digits.find_first_of(".e") == std::string::npos)
    out += ".0";
}

void ValueWriter::write_struct(const arrow::StructArray& array, int64_t at) const {
  out += '{';
  for (int member = 0; member < array.num_fields(); ++member) {
    const arrow::Array& values = *array.field(member);
    if (values.IsNull(at)) continue;
    if (out.back() != '{') out += ',';
    append_string(array.type()->field(member)->name(), out);
    out += ':';
    write(values, at);
  }
  out += '}';
}

void ValueWriter::write_map(const arrow::MapArray& array, int64_t at) const {
  out += '{';
  for (int64_t item = array.value_offset(at); item < array.value_offset(at + 1); ++item) {
    if (out.back() != '{') out += ',';
    append_string(text_at(*array.keys(), item), out);
    out += ':';
    write(*array.items(), item);
  }
  out += '}';
}

void ValueWriter::write_extension(const arrow::ExtensionArray& array, int64_t at) const {
  const std::optional<std::string_view> text = string_at(*array.storage(), at);
  if (array.extension_type()->extension_name() != "arrow.json" || !text || !is_json(*text))
    return write(*array.storage(), at);
  std::ranges::replace_copy(*text, std::back_inserter(out), '\n', ' ');
}

template <class List>
void ValueWriter::write_list(const arrow::Array& array, int64_t at) const {
  const auto& list = static_cast<const List&>(array);
  out += '[';
  for (int64_t item = 0; item < list.value_length(at); ++item) {
    if (item > 0) out += ',';
    write(*list.values(), list.value_offset(at) + item);
  }
  out += ']';
}

}  // namespace trainer::tables
