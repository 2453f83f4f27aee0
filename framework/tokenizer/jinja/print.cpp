#include "framework/tokenizer/jinja/print.h"

#include <algorithm>
#include <cmath>

#include <utf8proc.h>

#include "framework/config/scalar.h"
#include "framework/io/utf8.h"
#include "framework/tokenizer/jinja/limits.h"

namespace trainer::tokenizer::jinja {
namespace {

/// `escape` gives what stands for a code point, or nothing if it stands for itself.
void write_quoted(const Text& text, std::string_view quote, Text& out,
                  const std::function<std::string(char32_t)>& escape) {
  const Source source = text.first_source();
  const std::string_view bytes = text.bytes();
  spend(bytes.size() / 16);
  out.append(quote, source);
  size_t done = 0;
  for (size_t at = 0; at < bytes.size();) {
    if (bytes[at] >= ' ' && bytes[at] <= '~' && bytes[at] != '\\' && bytes[at] != quote[0]) {
      ++at;
      continue;
    }
    const size_t start = at;
    const std::string escaped = escape(next_code_point(bytes, at));
    if (escaped.empty()) continue;
    out.append(text, std::exchange(done, at), start);
    out.append_for(escaped, text, start);
  }
  out.append(text, done);
  out.append(quote, source);
}

std::string python_escape(char32_t letter) {
  if (letter == '\n') return "\\n";
  if (letter == '\r') return "\\r";
  if (letter == '\t') return "\\t";
  if (letter == '\\' || letter == '\'') return {'\\', static_cast<char>(letter)};
  const utf8proc_category_t category = utf8proc_category(letter);
  if (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS) return {};
  const uint32_t number = letter;
  if (number < 0x100) return fmt::format("\\x{:02x}", number);
  return number < 0x10000 ? fmt::format("\\u{:04x}", number) : fmt::format("\\U{:08x}", number);
}

std::string json_escape(uint32_t letter, bool ensure_ascii) {
  constexpr std::u32string_view kShort = U"\"\\\n\r\t\b\f";
  if (const size_t at = kShort.find(letter); at != kShort.npos) return {'\\', "\"\\nrtbf"[at]};
  if (letter >= ' ' && !ensure_ascii) return {};
  if (letter < 0x10000) return fmt::format("\\u{:04x}", letter);
  return fmt::format("\\u{:04x}\\u{:04x}", 0xD7C0 + (letter >> 10), 0xDC00 + (letter & 0x3FF));
}

void write_repr(const Value& value, Text& out) {
  const auto put = [&](std::string_view bytes) { out.append(bytes, value.source); };
  std::string_view separator;
  switch (value.type()) {
    case Type::Undefined:
      return put("Undefined");
    case Type::None:
      return put("None");
    case Type::Boolean:
      return put(value.is_true() ? "True" : "False");
    case Type::Integer:
      return put(std::to_string(value.as_integer()));
    case Type::Float:
      return put(config::format_float(value.as_real()));
    case Type::String: {
      const std::string& bytes = value.bytes();
      const bool is_double = bytes.find('\'') != bytes.npos && bytes.find('"') == bytes.npos;
      if (value.is_markup()) put("Markup(");
      write_quoted(value.text(), is_double ? "\"" : "'", out, python_escape);
      return put(value.is_markup() ? ")" : "");
    }
    case Type::List:
    case Type::Tuple:
      put(value.is(Type::List) ? "[" : "(");
      for (const Value& item : value.items()) {
        put(std::exchange(separator, ", "));
        write_repr(item, out);
      }
      return put(value.is(Type::List) ? "]" : value.length() == 1 ? ",)" : ")");
    case Type::Mapping:
      put("{");
      for (const auto& [key, item] : value.entries()) {
        put(std::exchange(separator, ", "));
        write_repr(key, out);
        put(": ");
        write_repr(item, out);
      }
      return put("}");
    default:
      fail("printing {} is not implemented", value.description());
  }
}

class JsonWriter {
 public:
  JsonWriter(const JsonStyle& style, Text& out) : style_(style), out_(out) {}

  void write(const Value& value, int depth) {
    if (value.is(Type::String)) {
      write_quoted(value.text(), "\"", out_,
                   [this](char32_t letter) { return json_escape(letter, style_.ensure_ascii); });
    } else if (value.is(Type::List) || value.is(Type::Tuple)) {
      const Items& items = value.items();
      write_all(value, "[]", depth, [&](size_t at) { write(items[at], depth + 1); });
    } else if (value.is(Type::Mapping)) {
      write_mapping(value, depth);
    } else {
      out_.append(scalar_text(value), value.source);
    }
  }

 private:
  static std::string scalar_text(const Value& value) {
    if (value.is(Type::None)) return "null";
    if (value.is(Type::Boolean)) return value.is_true() ? "true" : "false";
    if (value.is(Type::Integer)) return std::to_string(value.as_integer());
    if (!value.is(Type::Float)) fail("{} cannot be written as JSON", value.description());
    const double number = value.as_real();
    if (std::isinf(number)) return number > 0 ? "Infinity" : "-Infinity";
    return std::isnan(number) ? "NaN" : config::format_float(number);
  }

  void write_mapping(const Value& value, int depth) {
    std::vector<const Entries::value_type*> entries;
    for (const auto& entry : value.entries()) entries.push_back(&entry);
    if (style_.sort_keys) {
      std::stable_sort(entries.begin(), entries.end(), [](const auto* left, const auto* right) {
        return less(left->first, right->first);
      });
    }
    write_all(value, "{}", depth, [&](size_t at) {
      const auto& [key, item] = *entries[at];
      write(key.is(Type::String) ? key : Value::string(scalar_text(key)), depth);
      out_.append(style_.key_separator, value.source);
      write(item, depth + 1);
    });
  }

  void write_all(const Value& value, std::string_view brackets, int depth,
                 const std::function<void(size_t)>& write_one) {
    const auto start_line = [&](int level) {
      if (!style_.indent) return;
      out_.append("\n", value.source);
      while (level-- > 0) out_.append(*style_.indent, value.source);
    };
    out_.append(brackets.substr(0, 1), value.source);
    for (size_t at = 0; at < value.length(); ++at) {
      if (at > 0) out_.append(style_.item_separator, value.source);
      start_line(depth + 1);
      write_one(at);
    }
    if (value.length() > 0) start_line(depth);
    out_.append(brackets.substr(1), value.source);
  }

  const JsonStyle& style_;
  Text& out_;
};

}  // namespace

void print(const Value& value, Text& out) {
  if (value.is(Type::String)) return out.append(value.text());
  if (!value.is(Type::Undefined)) write_repr(value, out);
}

Value to_string(const Value& value) {
  if (value.is(Type::String)) return value;
  Text text;
  print(value, text);
  return Value::string(std::move(text));
}

Text to_json(const Value& value, const JsonStyle& style) {
  Text text;
  JsonWriter(style, text).write(value, 0);
  return text;
}

}  // namespace trainer::tokenizer::jinja
