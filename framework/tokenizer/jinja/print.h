#pragma once

// Values as text: Python's `str` and `json.dumps`.

#include "framework/tokenizer/jinja/value.h"

namespace trainer::tokenizer::jinja {

/// Appends what `{{ value }}` gives.
void print(const Value& value, Text& out);
/// The same, as a string.
Value to_string(const Value& value);

struct JsonStyle {
  std::optional<std::string> indent;
  std::string item_separator = ", ", key_separator = ": ";
  bool ensure_ascii = false, sort_keys = false;
};

Text to_json(const Value& value, const JsonStyle& style);

}  // namespace trainer::tokenizer::jinja
