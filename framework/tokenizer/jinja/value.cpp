#include "framework/tokenizer/jinja/value.h"

#include <algorithm>
#include <array>

#include "framework/tokenizer/jinja/limits.h"
#include "framework/tokenizer/jinja/strings.h"

namespace trainer::tokenizer::jinja {
namespace {

/// A pointer that owns nothing.
std::shared_ptr<void> borrowed(const void* object) {
  return {std::shared_ptr<void>(), const_cast<void*>(object)};
}

/// It holds every 64-bit integer and every double exactly.
long double exact(const Value& number) {
  return number.is_integral() ? static_cast<long double>(number.as_integer()) : number.as_real();
}

}  // namespace

Value Value::undefined(const std::string& name) { return {Type::Undefined, borrowed(&name)}; }
Value Value::none() { return {Type::None, nullptr}; }

Value Value::boolean(bool value) {
  Value result = integer(value ? 1 : 0);
  result.type_ = Type::Boolean;
  return result;
}

Value Value::integer(int64_t value) {
  Value result(Type::Integer, nullptr);
  result.integer_ = value;
  return result;
}

Value Value::real(double value) {
  Value result(Type::Float, nullptr);
  result.real_ = value;
  return result;
}

Value Value::string(Text text) {
  spend(4);
  return {Type::String, std::make_shared<Text>(std::move(text))};
}

Value Value::markup(Text text) {
  Value result = string(std::move(text));
  result.is_markup_ = true;
  return result;
}

Value Value::sequence(Items items, Type type) {
  spend(1 + items.size());
  Value result(type, nullptr);
  for (const Value& item : items) result.nest(item);
  result.object_ = std::make_shared<Items>(std::move(items));
  return result;
}

Value Value::mapping(Entries entries) {
  spend(1 + 2 * entries.size());
  Value result(Type::Mapping, nullptr);
  for (const auto& [key, value] : entries) {
    result.nest(key);
    result.nest(value);
  }
  result.object_ = std::make_shared<Entries>(std::move(entries));
  return result;
}

Value Value::name_space(Entries& entries) { return {Type::Namespace, borrowed(&entries)}; }
Value Value::loop(std::shared_ptr<Loop> loop) { return {Type::Loop, std::move(loop)}; }

Value Value::function(Function function) {
  return {Type::Function, std::make_shared<Function>(std::move(function))};
}

void Value::nest(const Value& inner) {
  // The depth of what these two hold is not known, so a chain of them would have no limit.
  if (inner.is(Type::Loop) || inner.is(Type::Function))
    fail("a list or mapping that holds {} is not implemented", inner.description());
  if (inner.depth_ >= kMaxNesting)
    fail("a value nests more than {} levels deep, which is the limit", kMaxNesting);
  depth_ = std::max(depth_, static_cast<int16_t>(inner.depth_ + 1));
}

std::string Value::description() const {
  constexpr std::array kNames{
      "an undefined value", "none",      "a boolean",   "an integer", "a float",
      "a string",           "a list",    "a tuple",     "a range",    "a view",
      "a generator",        "a mapping", "a namespace", "a loop",     "a function"};
  if (is(Type::Undefined) && object_)
    return fmt::format("the undefined '{}'", *static_cast<const std::string*>(object_.get()));
  return kNames.at(static_cast<size_t>(type_));
}

template <class Object>
Object& Value::object(bool is_right_type, const char* wanted) const {
  if (!is_right_type) fail("it needs {}, but has {}", wanted, description());
  return *static_cast<Object*>(object_.get());
}

int64_t Value::as_integer() const {
  if (!is_integral()) fail("it needs an integer, but has {}", description());
  return integer_;
}

double Value::as_real() const {
  if (!is_number()) fail("it needs a number, but has {}", description());
  return is(Type::Float) ? real_ : static_cast<double>(integer_);
}

const Text& Value::text() const { return object<Text>(is(Type::String), "a string"); }
const Items& Value::items() const { return object<Items>(has_items(), "a list"); }
const Entries& Value::entries() const { return object<Entries>(is(Type::Mapping), "a mapping"); }
Entries& Value::attributes() const { return object<Entries>(is(Type::Namespace), "a namespace"); }
Loop& Value::as_loop() const { return object<Loop>(is(Type::Loop), "a loop"); }

Value Value::call(const Arguments& arguments) const {
  if (is(Type::Undefined)) fail("it calls {}, which is unknown or not implemented", description());
  return object<Function>(is(Type::Function), "a function")(arguments);
}

bool Value::is_true() const {
  if (is(Type::Undefined) || is(Type::None)) return false;
  if (is_number()) return as_real() != 0;
  if (is(Type::String)) return !bytes().empty();
  return is(Type::Generator) || type_ > Type::Mapping || length() > 0;
}

size_t Value::length() const {
  if (is(Type::Undefined)) return 0;
  if (is(Type::String)) return count_characters(bytes());
  if (is(Type::Mapping)) return entries().size();
  if (!has_items() || is(Type::Generator)) fail("{} has no length", description());
  return items().size();
}

Items Value::iterate(size_t most) const {
  Items result;
  if (is(Type::String)) {
    const std::vector<size_t> offsets = character_offsets(bytes());
    for (size_t at = 0; at + 1 < offsets.size() && at < most; ++at)
      result.push_back(string(text().part(offsets[at], offsets[at + 1])));
  } else if (is(Type::Mapping)) {
    for (const auto& entry : entries()) result.push_back(entry.first);
  } else if (has_items()) {
    Items& all = object<Items>(true, "");
    const auto end = all.begin() + static_cast<ptrdiff_t>(std::min(most, all.size()));
    result.assign(all.begin(), end);
    if (is(Type::Generator)) {
      spend(all.size());
      all.erase(all.begin(), end);
    }
  } else if (!is(Type::Undefined)) {
    fail("it cannot loop over {}", description());
  }
  spend(result.size());
  return result;
}

const Value* Value::find(const Value& key) const {
  if (key.is(Type::String)) return find(key.bytes());
  for (const auto& [name, value] : entries()) {
    if (equal(name, key)) return &value;
  }
  return nullptr;
}

const Value* Value::find(std::string_view key) const {
  const Entries& all = is(Type::Namespace) ? attributes() : entries();
  spend_on_bytes(all.size() * (4 + key.size() / 8));
  for (const auto& [name, value] : all) {
    if (name.is(Type::String) && name.bytes() == key) return &value;
  }
  return nullptr;
}

void assign(Entries& entries, const Value& key, Value value) {
  if (key.is(Type::List) || key.is(Type::Mapping)) fail("{} cannot be a key", key.description());
  for (auto& entry : entries) {
    if (!equal(entry.first, key)) continue;
    entry.second = std::move(value);
    return;
  }
  entries.emplace_back(key, std::move(value));
}

bool equal(const Value& left, const Value& right) {
  spend(1);
  if (left.is_number() && right.is_number()) return exact(left) == exact(right);
  if (left.type() != right.type()) return false;
  switch (left.type()) {
    case Type::Undefined:
    case Type::None:
      return true;
    case Type::String:
      spend(std::min(left.text().size(), right.text().size()) / 256);
      return left.bytes() == right.bytes();
    case Type::List:
    case Type::Tuple:
    case Type::Range:
      return std::ranges::equal(left.items(), right.items(), equal);
    case Type::Mapping:
      return left.length() == right.length() &&
             std::ranges::all_of(left.entries(), [&](const auto& entry) {
               const Value* other = right.find(entry.first);
               return other != nullptr && equal(entry.second, *other);
             });
    case Type::View:
      fail("comparing the keys, values or items of two mappings is not implemented");
    default:
      return left.is_same_object(right);
  }
}

bool less(const Value& left, const Value& right) {
  spend(1);
  if (left.is_number() && right.is_number()) return exact(left) < exact(right);
  if (left.type() != right.type() || !left.is_indexable() || left.is(Type::Range))
    fail("it cannot order {} and {}", left.description(), right.description());
  if (left.is(Type::String)) {
    spend(std::min(left.text().size(), right.text().size()) / 256);
    return left.bytes() < right.bytes();
  }
  const Items &first = left.items(), &second = right.items();
  for (size_t at = 0; at < std::min(first.size(), second.size()); ++at) {
    if (!equal(first[at], second[at])) return less(first[at], second[at]);
  }
  return first.size() < second.size();
}

std::vector<std::optional<Value>> Arguments::bind(std::string_view function,
                                                  const std::vector<std::string_view>& names,
                                                  size_t required) const {
  if (positional.size() > names.size())
    fail("'{}' with {} arguments is wrong or not implemented", function, positional.size());
  spend(names.size() * (1 + named.size()) / 4);
  std::vector<std::optional<Value>> bound(positional.begin(), positional.end());
  bound.resize(names.size());
  for (const auto& [name, value] : named) {
    const size_t at = std::find(names.begin(), names.end(), name) - names.begin();
    if (at == names.size() || bound[at])
      fail("'{}' with the argument '{}' is wrong or not implemented", function, name);
    bound[at] = value;
  }
  for (size_t at = 0; at < required; ++at) {
    if (!bound[at]) fail("'{}' lacks its argument '{}'", function, names[at]);
  }
  return bound;
}

bool Loop::has(size_t position) {
  while (position >= items.size() && fetch && fetch()) {
  }
  return position < items.size();
}

}  // namespace trainer::tokenizer::jinja
