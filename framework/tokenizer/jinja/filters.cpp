// Tests, and the filters of strings and numbers.

#include "framework/tokenizer/jinja/filters.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "framework/tokenizer/jinja/limits.h"
#include "framework/tokenizer/jinja/methods.h"
#include "framework/tokenizer/jinja/operators.h"
#include "framework/tokenizer/jinja/print.h"
#include "framework/tokenizer/jinja/strings.h"

namespace trainer::tokenizer::jinja {
namespace {

std::string indentation(const Value& width) {
  return (width.is(Type::String) ? width : arithmetic("*", Value::string(" "), width)).bytes();
}

/// Transformers' own, which has the arguments of `json.dumps`.
Value json_filter(const Value& value, const Arguments& arguments) {
  const auto given =
      arguments.bind("tojson", {"ensure_ascii", "indent", "separators", "sort_keys"});
  JsonStyle style{.ensure_ascii = is_set(given[0]), .sort_keys = is_set(given[3])};
  if (is_given(given[1])) {
    style.indent = indentation(*given[1]);
    style.item_separator = std::string(",");
  }
  if (is_given(given[2])) {
    const Items separators = given[2]->iterate();
    if (separators.size() != 2) fail("'tojson' needs two separators");
    style.item_separator = separators[0].bytes();
    style.key_separator = separators[1].bytes();
  }
  return Value::string(to_json(value, style));
}

Value indent_filter(const Value& value, const Arguments& arguments) {
  const auto given = arguments.bind("indent", {"width", "first", "blank"});
  const std::string margin = indentation(given[0].value_or(Value::integer(4)));
  Text whole = value.text();
  whole.append("\n");
  Text text(is_set(given[1]) ? margin : "");
  bool is_first = true;
  for (const Text& line : split_lines(whole)) {
    if (!std::exchange(is_first, false)) {
      text.append("\n");
      if (line.size() > 0 || is_set(given[2])) text.append(margin);
    }
    text.append(line);
  }
  return like(value, std::move(text));
}

/// As Python's `int`, or else `float`, reads a string.
std::optional<Value> number_in(const Text& text) {
  std::string bytes = stripped(text, Sides::Both, std::nullopt).bytes();
  if (bytes.starts_with('+') && !bytes.starts_with("+-")) bytes.erase(0, 1);
  const char *begin = bytes.data(), *end = begin + bytes.size();
  int64_t integer = 0;
  const auto whole = std::from_chars(begin, end, integer);
  if (whole.ptr == end && whole.ec == std::errc()) return Value::integer(integer);
  double real = 0;
  const auto [stop, error] = std::from_chars(begin, end, real);
  if (stop == end && error == std::errc()) return Value::real(real);
  if (error != std::errc::invalid_argument && (stop == end || *stop == '_'))
    fail("reading a number that is this large, or has underscores, is not implemented");
  return std::nullopt;
}

Value number_filter(std::string_view name, const Value& value, const Arguments& arguments) {
  const std::optional<Value> otherwise = arguments.bind(name, {"default"})[0];
  if (value.is(Type::Undefined)) fail("'{}' cannot take {}", name, value.description());
  const std::optional<Value> number = value.is(Type::String) ? number_in(value.text())
                                      : value.is_number()    ? std::optional(value)
                                                             : std::nullopt;
  if (name == "float")
    return number ? Value::real(number->as_real()) : otherwise.value_or(Value::real(0));
  if (!number || std::isnan(number->as_real())) return otherwise.value_or(Value::integer(0));
  if (number->is_integral()) return Value::integer(number->as_integer());
  if (std::abs(number->as_real()) >= 0x1p63) fail("a number does not fit in 64 bits");
  return Value::integer(static_cast<int64_t>(number->as_real()));
}

std::optional<Value> plain_filter(std::string_view name, const Value& value) {
  if (name == "length" || name == "count")
    return Value::integer(static_cast<int64_t>(value.length()));
  if (name == "string") return to_string(value);
  if (name == "safe") return Value::markup(to_string(value).text());
  if (name == "title") return Value::string(in_case(to_string(value).text(), Case::JinjaTitle));
  if (name == "e" || name == "escape")
    return value.is_markup() ? value : Value::markup(html_escaped(to_string(value).text()));
  if (name == "abs") return arithmetic("*", Value::integer(value.as_real() < 0 ? -1 : 1), value);
  return std::nullopt;
}

std::optional<bool> plain_test(std::string_view name, const Value& value) {
  if (name == "defined") return !value.is(Type::Undefined);
  if (name == "undefined") return value.is(Type::Undefined);
  if (name == "none") return value.is(Type::None);
  if (name == "string") return value.is(Type::String);
  if (name == "mapping") return value.is(Type::Mapping);
  if (name == "boolean") return value.is(Type::Boolean);
  if (name == "integer") return value.is(Type::Integer);
  if (name == "float") return value.is(Type::Float);
  if (name == "number") return value.is_number();
  if (name == "true" || name == "false")
    return value.is(Type::Boolean) && value.is_true() == (name == "true");
  if (name == "odd" || name == "even")
    return equal(arithmetic("%", value, Value::integer(2)), Value::boolean(name == "odd"));
  // An undefined value acts as an empty collection, and can be called, if only to fail.
  const bool is_undefined = value.is(Type::Undefined);
  const bool is_sequence = is_undefined || value.is_indexable() || value.is(Type::Mapping);
  if (name == "sequence") return is_sequence;
  if (name == "iterable") return is_sequence || value.has_items() || value.is(Type::Loop);
  if (name == "callable") return is_undefined || value.is(Type::Function) || value.is(Type::Loop);
  return std::nullopt;
}

bool is_same(const Value& left, const Value& right) {
  if (left.type() != right.type()) return false;
  if (left.is(Type::None) || left.is(Type::Boolean)) return equal(left, right);
  if (left.type() < Type::List) fail("'sameas' of {} is not implemented", left.description());
  return left.is_same_object(right);
}

}  // namespace

Value apply_filter(std::string_view name, const Value& value, const Arguments& arguments) {
  if (name == "tojson") return json_filter(value, arguments);
  if (name == "trim") return call_method(to_string(value), "strip", arguments);
  if (name == "lower" || name == "upper" || name == "capitalize")
    return call_method(to_string(value), name, arguments);
  if (name == "default" || name == "d") {
    const auto given = arguments.bind(name, {"default_value", "boolean"});
    if (!value.is(Type::Undefined) && (!is_set(given[1]) || value.is_true())) return value;
    return given[0] ? *given[0] : Value::string("");
  }
  if (name == "replace") {
    const auto given = arguments.bind(name, {"old", "new", "count"}, 2);
    return Value::string(replaced(to_string(value).text(), to_string(*given[0]).bytes(),
                                  to_string(*given[1]).text(),
                                  is_given(given[2]) ? given[2]->as_integer() : -1));
  }
  if (name == "indent") return indent_filter(value, arguments);
  if (name == "int" || name == "float") return number_filter(name, value, arguments);
  if (name == "format" && arguments.named.empty())
    return arithmetic("%", to_string(value), Value::sequence(arguments.positional, Type::Tuple));
  if (std::optional<Value> result = plain_filter(name, value)) {
    arguments.bind(name, {});
    return std::move(*result);
  }
  return apply_list_filter(name, value, arguments);
}

bool apply_test(std::string_view name, const Value& value, const Arguments& arguments) {
  if (const std::optional<bool> result = plain_test(name, value)) {
    arguments.bind(name, {});
    return *result;
  }
  const auto other = [&] { return *arguments.bind(name, {"other"}, 1)[0]; };
  if (name == "sameas") return is_same(value, other());
  if (name == "divisibleby") return equal(arithmetic("%", value, other()), Value::integer(0));
  // Each row starts with the operator.
  constexpr std::array<std::array<std::string_view, 3>, 7> kComparisons{{{"==", "eq", "equalto"},
                                                                         {"!=", "ne", "ne"},
                                                                         {"<", "lt", "lessthan"},
                                                                         {"<=", "le", "le"},
                                                                         {">", "gt", "greaterthan"},
                                                                         {">=", "ge", "ge"},
                                                                         {"in", "in", "in"}}};
  for (const auto& names : kComparisons) {
    if (std::ranges::count(names, name) > 0) return compare(names[0], value, other());
  }
  fail("the test '{}' is not implemented", name);
}

}  // namespace trainer::tokenizer::jinja
