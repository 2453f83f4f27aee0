#pragma once

// Python's string operations, on text that keeps its history.

#include <optional>

#include "framework/tokenizer/jinja/text.h"

namespace trainer::tokenizer::jinja {

/// As `str.isspace`.
bool is_space(char32_t code_point);
/// The first place from `at` on that is not white space.
size_t skip_space(std::string_view text, size_t at);
std::string_view without_trailing_space(std::string_view text);

size_t count_characters(std::string_view text);
/// Where each code point starts, and then the size.
std::vector<size_t> character_offsets(std::string_view text);
/// As `std::string::find`, but in linear time, which it charges for.
size_t find_in(std::string_view text, std::string_view part, size_t from = 0);

enum class Sides : uint8_t { Left, Right, Both };
/// Without `characters`, it removes white space.
Text stripped(const Text& text, Sides sides, std::optional<std::string_view> characters);
/// A negative `limit` is none. Without a `separator`, it splits at runs of white space.
std::vector<Text> split(const Text& text, std::optional<std::string_view> separator, int64_t limit);
std::vector<Text> split_from_right(const Text& text, std::string_view separator, int64_t limit);
std::vector<Text> split_lines(const Text& text);
Text replaced(const Text& text, std::string_view from, const Text& to, int64_t limit);

enum class Case : uint8_t {
  Lower,
  Upper,
  Capitalized,
  Title,      ///< Python's: a word is a run of letters.
  JinjaTitle  ///< The filter's: a word starts after white space, a hyphen or an opening bracket.
};
Text in_case(const Text& text, Case wanted);
Text html_escaped(const Text& text);

}  // namespace trainer::tokenizer::jinja
