#include "framework/tokenizer/jinja/strings.h"

#include <algorithm>
#include <array>
#include <cstring>

#include <utf8proc.h>

#include "framework/io/utf8.h"
#include "framework/tokenizer/jinja/limits.h"

namespace trainer::tokenizer::jinja {
namespace {

size_t start_before(std::string_view text, size_t end) {
  while (!starts_code_point(text[--end])) {
  }
  return end;
}

char32_t code_point_at(std::string_view text, size_t at) { return next_code_point(text, at); }

bool is_cased(char32_t code_point) {
  const utf8proc_category_t category = utf8proc_category(code_point);
  return category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LT;
}

std::string lower_case_of(char32_t code_point, bool ends_word) {
  if (code_point == U'\u0130') return "i\u0307";
  if (code_point == U'\u03A3' && ends_word) return "\u03C2";
  return to_utf8(utf8proc_tolower(code_point));
}

/// A sharp s or a ligature becomes several letters, of which `only_first` leaves the rest small.
std::string upper_case_of(char32_t code_point, bool only_first) {
  std::array<utf8proc_int32_t, 4> letters{};
  const auto count = utf8proc_decompose_char(code_point, letters.data(), letters.size(),
                                             UTF8PROC_CASEFOLD, nullptr);
  if (count < 2 || utf8proc_category(code_point) != UTF8PROC_CATEGORY_LL)
    return to_utf8(only_first ? utf8proc_totitle(code_point) : utf8proc_toupper(code_point));
  std::string upper;
  for (int at = 0; at < count; ++at)
    upper += to_utf8(only_first && at > 0 ? letters.at(at) : utf8proc_toupper(letters.at(at)));
  return upper;
}

std::vector<Text> split_at_spaces(const Text& text, int64_t limit) {
  const std::string_view bytes = text.bytes();
  spend(bytes.size() / 4);
  std::vector<Text> words;
  for (size_t begin = skip_space(bytes, 0); begin < bytes.size();) {
    size_t end = limit-- == 0 ? bytes.size() : begin;
    while (end < bytes.size() && !is_space(code_point_at(bytes, end))) next_code_point(bytes, end);
    words.push_back(text.part(begin, end));
    spend(4);
    begin = skip_space(bytes, end);
  }
  return words;
}

}  // namespace

bool is_space(char32_t code_point) {
  if (code_point < 0x80)
    return (code_point >= '\t' && code_point <= '\r') || (code_point >= 0x1C && code_point <= ' ');
  const utf8proc_category_t category = utf8proc_category(code_point);
  return code_point == 0x85 ||
         (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

size_t skip_space(std::string_view text, size_t at) {
  for (size_t next = at; next < text.size() && is_space(next_code_point(text, next));) at = next;
  return at;
}

std::string_view without_trailing_space(std::string_view text) {
  while (!text.empty()) {
    const size_t last = start_before(text, text.size());
    if (!is_space(code_point_at(text, last))) break;
    text = text.substr(0, last);
  }
  return text;
}

size_t count_characters(std::string_view text) {
  spend_on_bytes(text.size());
  return std::count_if(text.begin(), text.end(), starts_code_point);
}

std::vector<size_t> character_offsets(std::string_view text) {
  spend(text.size() / 16);
  std::vector<size_t> offsets;
  for (size_t at = 0; at < text.size(); ++at) {
    if (starts_code_point(text[at])) offsets.push_back(at);
  }
  offsets.push_back(text.size());
  return offsets;
}

size_t find_in(std::string_view text, std::string_view part, size_t from) {
  if (part.empty()) return from;
  const auto* found = static_cast<const char*>(
      memmem(text.data() + from, text.size() - from, part.data(), part.size()));
  const size_t at = found == nullptr ? Text::kEnd : found - text.data();
  spend_on_bytes(std::min(at, text.size()) - from + part.size());
  return at;
}

Text stripped(const Text& text, Sides sides, std::optional<std::string_view> characters) {
  const std::string_view bytes = text.bytes();
  const auto goes = [&](size_t at) {
    spend(1);
    const char32_t code_point = code_point_at(bytes, at);
    return characters ? find_in(*characters, to_utf8(code_point)) != Text::kEnd
                      : is_space(code_point);
  };
  size_t begin = 0, end = bytes.size();
  while (sides != Sides::Right && begin < end && goes(begin)) next_code_point(bytes, begin);
  while (sides != Sides::Left && begin < end && goes(start_before(bytes, end)))
    end = start_before(bytes, end);
  return text.part(begin, end);
}

std::vector<Text> split(const Text& text, std::optional<std::string_view> separator,
                        int64_t limit) {
  limit = std::max<int64_t>(limit, -1);
  if (!separator) return split_at_spaces(text, limit);
  if (separator->empty()) fail("a string cannot be split at an empty separator");
  std::vector<Text> parts;
  for (size_t begin = 0;;) {
    const size_t end = limit-- == 0 ? Text::kEnd : find_in(text.bytes(), *separator, begin);
    parts.push_back(text.part(begin, end));
    spend(4);
    if (end == Text::kEnd) return parts;
    begin = end + separator->size();
  }
}

std::vector<Text> split_from_right(const Text& text, std::string_view separator, int64_t limit) {
  const Text backwards(std::string(text.bytes().rbegin(), text.bytes().rend()));
  std::vector<Text> parts =
      split(backwards, std::string(separator.rbegin(), separator.rend()), limit);
  std::reverse(parts.begin(), parts.end());
  size_t begin = 0;
  for (Text& part : parts) {
    part = text.part(begin, begin + part.size());
    begin += part.size() + separator.size();
  }
  return parts;
}

std::vector<Text> split_lines(const Text& text) {
  constexpr std::u32string_view kBreaks = U"\n\r\v\f\x1C\x1D\x1E\x85\u2028\u2029";
  const std::string_view bytes = text.bytes();
  spend(bytes.size() / 4);
  std::vector<Text> lines;
  size_t begin = 0;
  for (size_t at = 0; at < bytes.size();) {
    const size_t end = at;
    if (kBreaks.find(next_code_point(bytes, at)) == kBreaks.npos) continue;
    if (bytes.substr(end, 2) == "\r\n") ++at;
    lines.push_back(text.part(std::exchange(begin, at), end));
    spend(4);
  }
  if (begin < bytes.size()) lines.push_back(text.part(begin));
  return lines;
}

Text replaced(const Text& text, std::string_view from, const Text& to, int64_t limit) {
  Text result;
  size_t done = 0;
  limit = std::max<int64_t>(limit, -1);
  for (size_t at = 0; limit != 0; --limit) {
    at = find_in(text.bytes(), from, at);
    if (at == Text::kEnd) break;
    result.append(text, done, at);
    // An escape stands for a part of the message, but one that is filled in keeps its own source.
    if (from.empty() || to.first_source()) {
      result.append(to);
    } else {
      result.append_for(to.bytes(), text, at);
    }
    done = at += from.size();
    if (!from.empty()) continue;
    if (at == text.size()) break;
    next_code_point(text.bytes(), at);
  }
  result.append(text, done);
  return result;
}

Text in_case(const Text& text, Case wanted) {
  const std::string_view bytes = text.bytes();
  Text result;
  char32_t previous = ' ';
  for (size_t at = 0; at < bytes.size();) {
    const size_t start = at;
    const char32_t letter = next_code_point(bytes, at);
    const bool follows_break =
        is_space(previous) || std::u32string_view(U"-({[<").find(previous) != Text::kEnd;
    const bool is_upper = wanted == Case::Upper || (wanted == Case::Capitalized && start == 0) ||
                          (wanted == Case::Title && !is_cased(previous)) ||
                          (wanted == Case::JinjaTitle && follows_break);
    const bool ends_word =
        is_cased(previous) && (at == bytes.size() || !is_cased(code_point_at(bytes, at)));
    result.append_for(
        is_upper ? upper_case_of(letter, wanted == Case::Capitalized || wanted == Case::Title)
                 : lower_case_of(letter, ends_word),
        text, start);
    previous = letter;
  }
  return result;
}

Text html_escaped(const Text& text) {
  Text result = text;
  for (const auto& [from, to] :
       {std::pair{"&", "&amp;"}, std::pair{"<", "&lt;"}, std::pair{">", "&gt;"},
        std::pair{"'", "&#39;"}, std::pair{"\"", "&#34;"}}) {
    result = replaced(result, from, Text(to), -1);
  }
  return result;
}

}  // namespace trainer::tokenizer::jinja
