#include "framework/tokenizer/jinja/json.h"

#include <nlohmann/json.hpp>

#include "framework/base/error.h"
#include "framework/io/utf8.h"
#include "framework/tokenizer/jinja/limits.h"

namespace trainer::tokenizer::jinja {
namespace {

using Json = nlohmann::ordered_json;

Value string_of(const std::string& bytes, Source source) {
  check_utf8(bytes);
  return Value::string(Text(bytes, source));
}

Value scalar_of(const Json& json) {
  if (json.is_boolean()) return Value::boolean(json.get<bool>());
  if (json.is_number_float()) return Value::real(json.get<double>());
  if (json.is_number_unsigned() && json.get<uint64_t>() > INT64_MAX)
    fail("a number does not fit in 64 bits");
  return json.is_number() ? Value::integer(json.get<int64_t>()) : Value::none();
}

Value convert(const Json& json, Source source, int& depth) {
  if (json.is_string()) return string_of(json.get_ref<const std::string&>(), source);
  const Deeper deeper(depth, kMaxNesting / 2);
  Value value;
  if (json.is_array()) {
    Items items;
    for (const Json& item : json) items.push_back(convert(item, source, depth));
    value = Value::sequence(std::move(items));
  } else if (json.is_object()) {
    Entries entries;
    for (const auto& [key, item] : json.get_ref<const Json::object_t&>())
      entries.emplace_back(string_of(key, source), convert(item, source, depth));
    value = Value::mapping(std::move(entries));
  } else {
    value = scalar_of(json);
  }
  value.source = source;
  return value;
}

}  // namespace

Value value_of(const Json& json, Source source) {
  int depth = 0;
  try {
    return convert(json, source, depth);
  } catch (const Fault& fault) {
    reject("A chat template cannot be given this value: {}. Fix or remove the record.",
           fault.what());
  }
}

}  // namespace trainer::tokenizer::jinja
