#pragma once

// Reading either kind of the library's JSON. A value of the wrong type throws its exception.

#include <nlohmann/json.hpp>

namespace trainer::tokenizer {

/// Null if it is absent, or if `object` is not an object.
template <class Json>
const Json& member(const Json& object, const std::string& key) {
  static const Json absent;
  const auto found = object.find(key);
  return found == object.end() ? absent : *found;
}

template <class Json>
const std::string& text_of(const Json& value) {
  return value.template get_ref<const std::string&>();
}

}  // namespace trainer::tokenizer
