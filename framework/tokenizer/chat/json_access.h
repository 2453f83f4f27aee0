#pragma once

#include <nlohmann/json.hpp>

namespace trainer::tokenizer::chat {

using Json = nlohmann::ordered_json;

/// Of a record's lists and objects.
inline constexpr int kMaxJsonDepth = 64;

/// Null if it is absent, or if `object` is not an object.
inline const Json& member(const Json& object, const std::string& key) {
  static const Json absent;
  const auto found = object.find(key);
  return found == object.end() ? absent : *found;
}

inline const std::string& text_of(const Json& value) { return value.get_ref<const std::string&>(); }

/// A discarded value if `text` is not JSON, or nests deeper than the limit.
Json parse_or_discard(const std::string& text);

}  // namespace trainer::tokenizer::chat
