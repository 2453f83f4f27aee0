#pragma once

// Arrow's values as JSON, which Arrow itself reads but does not write.

#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <arrow/type_fwd.h>

namespace trainer::tables {

/// Bytes that are not UTF-8 pass through, for the JSON parser to refuse.
void append_string(std::string_view text, std::string& out);

/// Each name as `"name":`. Throws an InputError if a name other than "" is there twice.
std::vector<std::string> keys_of(std::span<const std::string> names,
                                 const std::filesystem::path& file);

/// Appends values to `out`. A struct's null members are left out, because a table gives every
/// message all the keys that any has.
struct ValueWriter {
  std::string& out;
  bool (*is_json)(std::string_view text);

  void write(const arrow::Array& array, int64_t at) const;

 private:
  void write_number(const arrow::Array& array, int64_t at) const;
  void write_struct(const arrow::StructArray& array, int64_t at) const;
  void write_map(const arrow::MapArray& array, int64_t at) const;
  void write_extension(const arrow::ExtensionArray& array, int64_t at) const;
  template <class List>
  void write_list(const arrow::Array& array, int64_t at) const;
};

}  // namespace trainer::tables
