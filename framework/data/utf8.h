#pragma once

#include <string>
#include <string_view>

namespace trainer::data {

inline constexpr std::string_view kReplacementCharacter = "\xEF\xBF\xBD";

/// Decodes the code point at `at` and steps past it. Throws an InputError that gives the position
/// if the text there is not UTF-8.
char32_t next_code_point(std::string_view text, size_t& at);

std::string to_utf8(char32_t code_point);

/// As in "line 3, column 14", for a byte offset. Columns count code points.
std::string position_in(std::string_view text, size_t at);

}  // namespace trainer::data
