#include "framework/tokenizer/jinja/methods.h"

#include <algorithm>

#include "framework/tokenizer/jinja/limits.h"
#include "framework/tokenizer/jinja/print.h"
#include "framework/tokenizer/jinja/strings.h"

namespace trainer::tokenizer::jinja {
namespace {

bool is_among(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::find(names.begin(), names.end(), name) != names.end();
}

bool has_method(const Value& object, std::string_view name) {
  if (object.is(Type::Mapping))
    return is_among(name, {"get", "items", "keys", "values", "copy", "fromkeys"});
  if (object.is(Type::List) || object.is(Type::Tuple))
    return is_among(name, {"count", "index", "copy"});
  return object.is(Type::String) &&
         is_among(name, {"capitalize",   "casefold",     "center",    "count",     "encode",
                         "endswith",     "expandtabs",   "find",      "format",    "format_map",
                         "index",        "isalnum",      "isalpha",   "isascii",   "isdecimal",
                         "isdigit",      "isidentifier", "islower",   "isnumeric", "isprintable",
                         "isspace",      "istitle",      "isupper",   "join",      "ljust",
                         "lower",        "lstrip",       "maketrans", "partition", "removeprefix",
                         "removesuffix", "replace",      "rfind",     "rindex",    "rjust",
                         "rpartition",   "rsplit",       "rstrip",    "split",     "splitlines",
                         "startswith",   "strip",        "swapcase",  "title",     "translate",
                         "upper",        "zfill"});
}

/// Jinja's sandbox hides these, even where a mapping has a key of that name.
bool changes_object(const Value& object, std::string_view name) {
  return object.is(Type::Mapping) &&
         is_among(name, {"clear", "pop", "popitem", "setdefault", "update"});
}

[[noreturn]] void refuse(const Value& object, std::string_view name) {
  fail("the method '{}' of {} is not implemented", name, object.description());
}

std::optional<std::string_view> bytes_or_none(const std::optional<Value>& value) {
  if (!is_given(value)) return std::nullopt;
  return value->bytes();
}

Value list_of(const Value& original, std::vector<Text> texts) {
  Items items;
  items.reserve(texts.size());
  for (Text& text : texts) items.push_back(like(original, std::move(text)));
  return Value::sequence(std::move(items));
}

/// For "{}" and "{0}" alone.
Value format_braces(const Text& format, const Items& values) {
  const std::string_view bytes = format.bytes();
  Text text;
  size_t used = 0, done = 0;
  for (size_t at = 0; (at = bytes.find_first_of("{}", done)) != Text::kEnd;) {
    const std::string_view field = bytes.substr(at, 3);
    const bool is_escape = field.size() > 1 && field[0] == field[1];
    const bool is_numbered = field.size() == 3 && field[0] == '{' && field[1] >= '0' &&
                             field[1] <= '9' && field[2] == '}';
    text.append(format, done, is_escape ? at + 1 : at);
    done = at + (is_numbered ? 3 : 2);
    if (is_escape) continue;
    if (!is_numbered && !field.starts_with("{}"))
      fail("'format' with fields other than {{}} and {{0}} is not implemented");
    const size_t index = is_numbered ? field[1] - '0' : used++;
    if (index >= values.size()) fail("a format has too few values");
    print(values[index], text);
  }
  text.append(format, done);
  return Value::string(std::move(text));
}

Value search_method(const Value& object, std::string_view name, const Arguments& arguments) {
  const Value part = *arguments.bind(name, {"part"}, 1)[0];
  const Text& text = object.text();
  const std::string_view bytes = text.bytes();
  const auto is_affix = [&](const Value& affix) {
    spend_on_bytes(affix.text().size());
    return name == "startswith" || name == "removeprefix" ? bytes.starts_with(affix.bytes())
                                                          : bytes.ends_with(affix.bytes());
  };
  if (name.ends_with("with")) {
    return Value::boolean(part.is(Type::Tuple) ? std::ranges::any_of(part.items(), is_affix)
                                               : is_affix(part));
  }
  const size_t size = part.text().size();
  if (name.starts_with("remove")) {
    if (!is_affix(part)) return object;
    return like(object,
                name == "removeprefix" ? text.part(size) : text.part(0, text.size() - size));
  }
  if (name == "count") return Value::integer(std::ssize(split(text, part.bytes(), -1)) - 1);
  size_t at = find_in(bytes, part.bytes());
  if (at == Text::kEnd && name == "index") fail("'index' does not find its text");
  if (at == Text::kEnd) return Value::integer(-1);
  if (name == "rfind") at = split_from_right(text, part.bytes(), 1)[0].size();
  return Value::integer(static_cast<int64_t>(count_characters(bytes.substr(0, at))));
}

Value string_method(const Value& object, std::string_view name, const Arguments& arguments) {
  const Text& text = object.text();
  if (name == "strip" || name == "lstrip" || name == "rstrip") {
    const Sides sides = name[0] == 'l' ? Sides::Left : name[0] == 'r' ? Sides::Right : Sides::Both;
    return like(object, stripped(text, sides, bytes_or_none(arguments.bind(name, {"chars"})[0])));
  }
  if (name == "split" || name == "rsplit") {
    const auto given = arguments.bind(name, {"sep", "maxsplit"});
    const std::optional<std::string_view> separator = bytes_or_none(given[0]);
    const int64_t limit = given[1] ? given[1]->as_integer() : -1;
    if (name == "split") return list_of(object, split(text, separator, limit));
    if (!separator) fail("'rsplit' without a separator is not implemented");
    return list_of(object, split_from_right(text, *separator, limit));
  }
  if (is_among(name, {"lower", "upper", "capitalize", "title", "splitlines"})) {
    arguments.bind(name, {});
    if (name == "splitlines") return list_of(object, split_lines(text));
    return like(object, in_case(text, name == "lower"   ? Case::Lower
                                      : name == "upper" ? Case::Upper
                                      : name == "title" ? Case::Title
                                                        : Case::Capitalized));
  }
  if (is_among(name, {"startswith", "endswith", "removeprefix", "removesuffix", "find", "rfind",
                      "index", "count"})) {
    return search_method(object, name, arguments);
  }
  if (object.is_markup()) refuse(object, name);  // The rest would escape their arguments.
  if (name == "replace") {
    const auto given = arguments.bind(name, {"old", "new", "count"}, 2);
    return Value::string(replaced(text, given[0]->bytes(), given[1]->text(),
                                  given[2] ? given[2]->as_integer() : -1));
  }
  if (name == "format") return format_braces(text, arguments.positional);
  if (name != "join") refuse(object, name);
  Text all;
  bool is_first = true;
  for (const Value& item : arguments.bind(name, {"iterable"}, 1)[0]->iterate()) {
    if (!std::exchange(is_first, false)) all.append(text);
    all.append(item.text());
  }
  return Value::string(std::move(all));
}

Value mapping_method(const Value& object, std::string_view name, const Arguments& arguments) {
  if (name == "get") {
    const auto given = arguments.bind(name, {"key", "default"}, 1);
    const Value* found = object.find(*given[0]);
    return found == nullptr ? given[1].value_or(Value::none()) : *found;
  }
  if (name == "fromkeys") refuse(object, name);
  arguments.bind(name, {});
  if (name == "copy") return object;
  Items items;
  for (const auto& [key, value] : object.entries()) {
    items.push_back(name == "keys"     ? key
                    : name == "values" ? value
                                       : Value::sequence({key, value}, Type::Tuple));
  }
  return Value::sequence(std::move(items), Type::View);
}

Value list_method(const Value& object, std::string_view name, const Arguments& arguments) {
  if (name == "copy") return object;
  const Value wanted = *arguments.bind(name, {"value"}, 1)[0];
  const auto is_wanted = [&](const Value& item) { return equal(item, wanted); };
  const Items& items = object.items();
  if (name == "count") return Value::integer(std::ranges::count_if(items, is_wanted));
  const auto found = std::ranges::find_if(items, is_wanted);
  if (found == items.end()) fail("'index' does not find its item");
  return Value::integer(found - items.begin());
}

}  // namespace

std::optional<Value> method_of(const Value& object, std::string_view name) {
  if (changes_object(object, name)) return Value();
  if (!has_method(object, name)) return std::nullopt;
  return Value::function([object, name = std::string(name)](const Arguments& arguments) {
    return call_method(object, name, arguments);
  });
}

Value call_method(const Value& object, std::string_view name, const Arguments& arguments) {
  if (object.has_items()) return list_method(object, name, arguments);
  if (object.is(Type::String)) return string_method(object, name, arguments);
  return mapping_method(object, name, arguments);
}

Value like(const Value& original, Text text) {
  return original.is_markup() ? Value::markup(std::move(text)) : Value::string(std::move(text));
}

}  // namespace trainer::tokenizer::jinja
