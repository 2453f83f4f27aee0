#include <algorithm>
#include <charconv>
#include <numeric>

#include "framework/tokenizer/jinja/filters.h"
#include "framework/tokenizer/jinja/limits.h"
#include "framework/tokenizer/jinja/methods.h"
#include "framework/tokenizer/jinja/operators.h"
#include "framework/tokenizer/jinja/print.h"
#include "framework/tokenizer/jinja/strings.h"

namespace trainer::tokenizer::jinja {
namespace {

using Optional = std::optional<Value>;

/// `path` is an index, or names and indices with dots between them. Without one, it is the item.
Value follow(Value item, const Optional& path) {
  if (!is_given(path)) return item;
  if (!path->is(Type::String)) return item_of(item, *path);
  if (path->bytes().find(',') != Text::kEnd) fail("several attributes at once are not implemented");
  for (const Text& step : split(path->text(), ".", -1)) {
    const char* end = step.bytes().data() + step.size();
    uint32_t index = 0;
    const auto [stop, error] = std::from_chars(step.bytes().data(), end, index);
    const bool is_index = stop == end && error == std::errc();
    item = item_of(item, is_index ? Value::integer(index) : Value::string(step));
  }
  return item;
}

Items keys_of(const Items& items, const Optional& path, const Optional& case_sensitive) {
  Items keys;
  for (const Value& item : items) {
    const Value key = follow(item, path);
    const bool folds = key.is(Type::String) && !is_set(case_sensitive);
    keys.push_back(folds ? Value::string(in_case(key.text(), Case::Lower)) : key);
  }
  return keys;
}

Value sorted(const Items& items, const Items& keys, bool is_reversed) {
  std::vector<size_t> order(items.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](size_t left, size_t right) {
    if (equal(keys[left], keys[right])) return false;
    return is_reversed ? less(keys[right], keys[left]) : less(keys[left], keys[right]);
  });
  Items result;
  for (const size_t at : order) result.push_back(items[at]);
  return Value::sequence(std::move(result));
}

Items pairs_of(const Value& mapping) {
  mapping.entries();
  return call_method(mapping, "items", {}).items();
}

Arguments without_first(Arguments arguments, size_t count) {
  arguments.positional.erase(arguments.positional.begin(),
                             arguments.positional.begin() + static_cast<ptrdiff_t>(count));
  return arguments;
}

Value map_filter(const Value& value, const Arguments& arguments) {
  Items items = value.is_true() ? value.iterate() : Items();
  if (arguments.positional.empty()) {
    const auto given = arguments.bind("map", {"attribute", "default"}, 1);
    for (Value& item : items) {
      item = follow(item, given[0]);
      if (item.is(Type::Undefined) && is_given(given[1])) item = *given[1];
    }
  } else {
    const Arguments rest = without_first(arguments, 1);
    if (arguments.positional[0].bytes() == "map") fail("mapping 'map' is not implemented");
    for (Value& item : items) item = apply_filter(arguments.positional[0].bytes(), item, rest);
  }
  return Value::sequence(std::move(items), Type::Generator);
}

/// select, reject, selectattr and rejectattr.
Value select_filter(std::string_view name, const Value& value, const Arguments& arguments) {
  const size_t test_at = name.ends_with("attr") ? 1 : 0;
  if (arguments.positional.size() < test_at) fail("'{}' lacks the attribute's name", name);
  const Optional path = test_at > 0 ? Optional(arguments.positional[0]) : std::nullopt;
  const bool has_test = arguments.positional.size() > test_at;
  const Arguments rest = has_test ? without_first(arguments, test_at + 1) : Arguments();
  Items kept;
  for (const Value& item : value.is_true() ? value.iterate() : Items()) {
    const Value tested = follow(item, path);
    const bool passes = has_test ? apply_test(arguments.positional[test_at].bytes(), tested, rest)
                                 : tested.is_true();
    if (passes == name.starts_with("select")) kept.push_back(item);
  }
  return Value::sequence(std::move(kept), Type::Generator);
}

Value join_filter(const Value& value, const Arguments& arguments) {
  const auto given = arguments.bind("join", {"d", "attribute"});
  Text text;
  bool is_first = true;
  for (const Value& item : value.iterate()) {
    if (!std::exchange(is_first, false) && given[0]) print(*given[0], text);
    print(follow(item, given[1]), text);
  }
  return Value::string(std::move(text));
}

/// unique, min and max.
Value pick_filter(std::string_view name, const Value& value, const Arguments& arguments) {
  const auto given = arguments.bind(name, {"case_sensitive", "attribute"});
  const Items items = value.iterate();
  const Items keys = keys_of(items, given[1], given[0]);
  if (name != "unique") {
    if (items.empty()) return {};
    const auto best = name == "min" ? std::min_element(keys.begin(), keys.end(), less)
                                    : std::max_element(keys.begin(), keys.end(), less);
    return items[best - keys.begin()];
  }
  Entries firsts;
  Items kept;
  for (size_t at = 0; at < items.size(); ++at) {
    assign(firsts, keys[at], {});
    if (firsts.size() > kept.size()) kept.push_back(items[at]);
  }
  return Value::sequence(std::move(kept), Type::Generator);
}

Value plain_filter(std::string_view name, const Value& value) {
  if (name == "list") return Value::sequence(value.iterate());
  if (name == "items")
    return Value::sequence(value.is(Type::Undefined) ? Items() : pairs_of(value), Type::Generator);
  if (name == "first" || name == "last") {
    if (name == "last" && value.is(Type::Generator)) fail("'last' cannot take a generator");
    const Items items = value.iterate(name == "first" ? 1 : SIZE_MAX);
    return items.empty() ? Value() : name == "first" ? items.front() : items.back();
  }
  if (name != "reverse") fail("the filter '{}' is not implemented", name);
  if (value.is(Type::String))
    return slice_of(value, Value::none(), Value::none(), Value::integer(-1));
  Items items = value.iterate();
  std::reverse(items.begin(), items.end());
  return Value::sequence(std::move(items),
                         value.is(Type::Generator) ? Type::List : Type::Generator);
}

}  // namespace

Value apply_list_filter(std::string_view name, const Value& value, const Arguments& arguments) {
  if (name == "join") return join_filter(value, arguments);
  if (name == "map") return map_filter(value, arguments);
  if (name == "select" || name == "reject" || name == "selectattr" || name == "rejectattr")
    return select_filter(name, value, arguments);
  if (name == "unique" || name == "min" || name == "max")
    return pick_filter(name, value, arguments);
  if (name == "sort") {
    const auto given = arguments.bind(name, {"reverse", "case_sensitive", "attribute"});
    const Items items = value.iterate();
    return sorted(items, keys_of(items, given[2], given[1]), is_set(given[0]));
  }
  if (name == "dictsort") {
    const auto given = arguments.bind(name, {"case_sensitive", "by", "reverse"});
    const std::string by = given[1] ? given[1]->bytes() : "key";
    if (by != "key" && by != "value") fail("'dictsort' sorts by 'key' or by 'value'");
    const Items pairs = pairs_of(value);
    return sorted(pairs, keys_of(pairs, Value::integer(by == "key" ? 0 : 1), given[0]),
                  is_set(given[2]));
  }
  if (name == "sum") {
    const auto given = arguments.bind(name, {"attribute", "start"});
    Value sum = given[1].value_or(Value::integer(0));
    for (const Value& item : value.iterate()) sum = arithmetic("+", sum, follow(item, given[0]));
    return sum;
  }
  Value result = plain_filter(name, value);
  arguments.bind(name, {});
  return result;
}

}  // namespace trainer::tokenizer::jinja
