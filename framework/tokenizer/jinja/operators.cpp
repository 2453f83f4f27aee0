#include "framework/tokenizer/jinja/operators.h"

#include <algorithm>
#include <cmath>

#include "framework/tokenizer/jinja/limits.h"
#include "framework/tokenizer/jinja/methods.h"
#include "framework/tokenizer/jinja/print.h"
#include "framework/tokenizer/jinja/strings.h"

namespace trainer::tokenizer::jinja {
namespace {

Value integer_arithmetic(std::string_view name, int64_t left, int64_t right) {
  int64_t result = 1;
  bool overflows = false;
  if (name == "+") {
    overflows = __builtin_add_overflow(left, right, &result);
  } else if (name == "-") {
    overflows = __builtin_sub_overflow(left, right, &result);
  } else if (name == "*") {
    overflows = __builtin_mul_overflow(left, right, &result);
  } else if (name == "**") {
    spend(right);
    while (right-- > 0 && !overflows) overflows = __builtin_mul_overflow(result, left, &result);
  } else if (left == INT64_MIN && right == -1) {
    overflows = true;
  } else {
    // Python rounds a quotient down, not toward zero.
    const int64_t borrow = left % right != 0 && (left < 0) != (right < 0) ? 1 : 0;
    result = name == "//" ? left / right - borrow : left % right + borrow * right;
  }
  if (overflows) fail("a number does not fit in 64 bits");
  return Value::integer(result);
}

Value number_arithmetic(std::string_view name, const Value& left, const Value& right) {
  const double x = left.as_real(), y = right.as_real();
  if (y == 0 && (name[0] == '/' || name == "%")) fail("it divides by zero");
  if (left.is_integral() && right.is_integral() && name != "/" && (name != "**" || y >= 0))
    return integer_arithmetic(name, left.as_integer(), right.as_integer());
  if (name == "+") return Value::real(x + y);
  if (name == "-") return Value::real(x - y);
  if (name == "*") return Value::real(x * y);
  if (name == "/") return Value::real(x / y);
  if (name == "**") {
    if (!std::isfinite(std::pow(x, y))) fail("a power is not a finite number");
    return Value::real(std::pow(x, y));
  }
  double rest = std::fmod(x, y);
  if (rest != 0 && (rest < 0) != (y < 0)) rest += y;
  return Value::real(name == "%" ? std::copysign(rest, y) : std::round((x - rest) / y));
}

bool can_join(const Value& value) { return value.is_indexable() && !value.is(Type::Range); }

Value joined(const Value& left, const Value& right) {
  if (!left.is(Type::String)) {
    Items items = left.items();
    items.insert(items.end(), right.items().begin(), right.items().end());
    return Value::sequence(std::move(items), left.type());
  }
  const bool is_markup = left.is_markup() || right.is_markup();
  Text text;
  for (const Value* side : {&left, &right}) {
    if (is_markup && !side->is_markup()) {
      text.append(html_escaped(side->text()));
    } else {
      text.append(side->text());
    }
  }
  return is_markup ? Value::markup(std::move(text)) : Value::string(std::move(text));
}

Value repeated(const Value& value, int64_t times) {
  Text text;
  Items items;
  for (int64_t done = 0; done < times; ++done) {
    spend(value.is(Type::String) ? 1 : 1 + value.length());
    if (value.is(Type::String)) {
      text.append(value.text());
    } else {
      items.insert(items.end(), value.items().begin(), value.items().end());
    }
  }
  return value.is(Type::String) ? like(value, std::move(text))
                                : Value::sequence(std::move(items), value.type());
}

bool contains(const Value& whole, const Value& part) {
  if (whole.is(Type::String)) return find_in(whole.bytes(), part.bytes()) != Text::kEnd;
  if (whole.is(Type::Mapping)) return whole.find(part) != nullptr;
  const auto is_part = [&](const Value& item) { return equal(item, part); };
  if (!whole.has_items()) return std::ranges::any_of(whole.iterate(), is_part);
  const Items& items = whole.items();
  const size_t at = std::ranges::find_if(items, is_part) - items.begin();
  const bool is_found = at < items.size();
  if (whole.is(Type::Generator)) whole.iterate(at + 1);
  return is_found;
}

std::optional<Value> loop_attribute(Loop& loop, std::string_view name) {
  const auto index = static_cast<int64_t>(loop.index);
  if (name == "index0") return Value::integer(index);
  if (name == "index") return Value::integer(index + 1);
  if (name == "first") return Value::boolean(index == 0);
  if (name == "last") return Value::boolean(!loop.has(index + 1));
  if (name == "previtem" && index > 0) return loop.items[index - 1];
  if (name == "nextitem" && loop.has(index + 1)) return loop.items[index + 1];
  if (name == "depth" || name == "depth0") return Value::integer(name == "depth" ? 1 : 0);
  if (name == "cycle" || name == "changed") fail("'loop.{}' is not implemented", name);
  if (name != "length" && name != "revindex" && name != "revindex0") return std::nullopt;
  loop.has(SIZE_MAX);
  if (name == "length") return Value::integer(std::ssize(loop.items));
  return Value::integer(std::ssize(loop.items) - index - (name == "revindex" ? 0 : 1));
}

/// As Python's `getattr`.
std::optional<Value> own_attribute(const Value& object, const std::string& name) {
  if (object.is(Type::Undefined)) fail("it reads '{}' of {}", name, object.description());
  if (object.is(Type::Loop)) return loop_attribute(object.as_loop(), name);
  if (!object.is(Type::Namespace)) return method_of(object, name);
  const Value* found = object.find(name);
  return found == nullptr ? std::nullopt : std::optional(*found);
}

}  // namespace

Value arithmetic(std::string_view name, const Value& left, const Value& right) {
  if (name == "~") {
    Text text;
    print(left, text);
    print(right, text);
    return Value::string(std::move(text));
  }
  if (left.is_number() && right.is_number()) return number_arithmetic(name, left, right);
  if (name == "+" && left.type() == right.type() && can_join(left)) return joined(left, right);
  if (name == "*" && can_join(left) && right.is_integral())
    return repeated(left, right.as_integer());
  if (name == "*" && can_join(right) && left.is_integral())
    return repeated(right, left.as_integer());
  if (name == "%" && left.is(Type::String) && !left.is_markup())
    return formatted(left.text(), right.is(Type::Tuple) ? right.items() : Items{right});
  fail("'{}' cannot take {} and {}", name, left.description(), right.description());
}

bool compare(std::string_view name, const Value& left, const Value& right) {
  if (name == "==" || name == "!=") return equal(left, right) == (name == "==");
  if (name.ends_with("in")) return contains(right, left) == (name == "in");
  return (name[0] == '<' ? less(left, right) : less(right, left)) ||
         (name.ends_with('=') && equal(left, right));
}

Value attribute_of(const Value& object, const std::string& name) {
  if (std::optional<Value> own = own_attribute(object, name)) return std::move(*own);
  const Value* found = object.is(Type::Mapping) ? object.find(name) : nullptr;
  return found == nullptr ? Value::undefined(name) : *found;
}

Value item_of(const Value& object, const Value& key) {
  if (const Value* found = object.is(Type::Mapping) ? object.find(key) : nullptr) return *found;
  if (key.is(Type::String)) return own_attribute(object, key.bytes()).value_or(Value());
  if (object.is(Type::Undefined)) fail("it reads an item of {}", object.description());
  if (!object.is_indexable() || !key.is_integral()) return {};
  const auto length = static_cast<int64_t>(object.length());
  const int64_t index = key.as_integer() + (key.as_integer() < 0 ? length : 0);
  if (index < 0 || index >= length) return {};
  if (!object.is(Type::String)) return object.items()[index];
  return slice_of(object, Value::integer(index), Value::integer(index + 1), Value::none());
}

Value slice_of(const Value& object, const Value& start, const Value& stop, const Value& step) {
  if (!object.is_indexable()) fail("it cannot slice {}", object.description());
  const auto length = static_cast<int64_t>(object.length());
  const int64_t stride =
      step.is(Type::None) ? 1 : std::clamp(step.as_integer(), -length - 1, length + 1);
  if (stride == 0) fail("a slice's step cannot be 0");
  const int64_t low = stride > 0 ? 0 : -1, high = low + length;
  const auto place = [&](const Value& given, int64_t otherwise) {
    if (given.is(Type::None)) return otherwise;
    return std::clamp(given.as_integer() + (given.as_integer() < 0 ? length : 0), low, high);
  };
  const int64_t begin = place(start, stride > 0 ? low : high);
  const int64_t end = place(stop, stride > 0 ? high : low);
  const auto is_inside = [&](int64_t at) { return stride > 0 ? at < end : at > end; };
  if (!object.is(Type::String)) {
    Items items;
    for (int64_t at = begin; is_inside(at); at += stride) items.push_back(object.items()[at]);
    return Value::sequence(std::move(items), object.type());
  }
  const std::vector<size_t> offsets = character_offsets(object.bytes());
  if (stride == 1) return like(object, object.text().part(offsets[begin], offsets[end]));
  Text text;
  for (int64_t at = begin; is_inside(at); at += stride)
    text.append(object.text(), offsets[at], offsets[at + 1]);
  return like(object, std::move(text));
}

Value formatted(const Text& format, const Items& values) {
  const std::string& bytes = format.bytes();
  Text text;
  size_t used = 0, done = 0;
  for (size_t at = 0; (at = bytes.find('%', done)) != Text::kEnd; done = at + 2) {
    const char type = bytes[at + 1];
    text.append(format, done, type == '%' ? at + 1 : at);
    if (type == '%') continue;
    if (used == values.size()) fail("a format has too few values");
    if (type != 's' && (type != 'd' || !values[used].is(Type::Integer)))
      fail("formats other than %s, and %d of an integer, are not implemented");
    print(values[used++], text);
  }
  if (used < values.size()) fail("a format has too many values");
  text.append(format, done);
  return Value::string(std::move(text));
}

}  // namespace trainer::tokenizer::jinja
