#include "framework/base/json.h"

#include <nlohmann/json.hpp>

#include "framework/base/error.h"

namespace trainer {
namespace {

constexpr int kMaxDepth = 64;

}  // namespace

// The library's parser callback could tell too, but takes quadratic time in a large vocabulary.
bool is_nested_too_deep(std::string_view text) {
  int depth = 0;
  bool in_string = false;
  for (size_t at = 0; at < text.size() && depth <= kMaxDepth; ++at) {
    const char letter = text[at];
    if (letter == '\\') ++at;
    if (letter == '"') in_string = !in_string;
    if (!in_string && (letter == '[' || letter == '{')) ++depth;
    if (!in_string && (letter == ']' || letter == '}') && depth > 0) --depth;
  }
  return depth > kMaxDepth;
}

nlohmann::json parse_json(std::string_view text, std::string_view subject, std::string_view remedy,
                          JsonDepth depth) {
  // The library would take a zero byte for the end.
  if (text.find('\0') != std::string_view::npos)
    reject("{} is not JSON in UTF-8: it has a zero byte, as UTF-16 does. {}", subject, remedy);
  if (depth == JsonDepth::UpTo64 && is_nested_too_deep(text))
    reject("{} is nested more than {} levels deep. {}", subject, kMaxDepth, remedy);
  try {
    return nlohmann::json::parse(text);
  } catch (const nlohmann::json::exception& error) {
    // Without the library's code, the number of an only line, and the quoted bytes, which may be
    // many and not text.
    std::string_view cause = error.what();
    const bool is_one_line = text.find('\n') == std::string_view::npos;
    const size_t place = cause.find(is_one_line ? "column " : "line ");
    cause.remove_prefix(place != std::string_view::npos ? place : cause.find(' ') + 1);
    reject("{} is not JSON in UTF-8: {:.200}. {}", subject,
           cause.substr(0, cause.find("; last read")), remedy);
  }
}

nlohmann::json parse_json_object(std::string_view text, std::string_view subject) {
  nlohmann::json value = parse_json(text, subject);
  if (!value.is_object()) reject("{} is not one JSON object. {}", subject, kJsonRemedy);
  return value;
}

}  // namespace trainer
