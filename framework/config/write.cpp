#include <algorithm>
#include <cctype>
#include <cmath>

#include <fmt/core.h>

#include "framework/config/scalar.h"
#include "framework/config/yaml.h"

namespace trainer::config {
namespace {

bool only_alnum_and(std::string_view others, std::string_view text) {
  return std::ranges::all_of(
      text, [&](unsigned char c) { return std::isalnum(c) || others.find(c) != others.npos; });
}

/// Not yaml-cpp's emitter, which replaces the bytes of a file name that is not UTF-8.
std::string double_quoted(std::string_view text) {
  std::string out = "\"";
  for (size_t at = 0; at < text.size(); ++at) {
    const auto byte = [&](size_t i) { return at + i < text.size() ? text[at + i] & 0xff : 0; };
    if (byte(0) == '"' || byte(0) == '\\') {
      out += {'\\', text[at]};
    } else if (byte(0) == '\n') {
      out += "\\n";
    } else if (byte(0) < 0x20 || byte(0) == 0x7f) {
      out += fmt::format("\\x{:02x}", byte(0));
    } else if (byte(0) == 0xc2 && byte(1) >= 0x80 && byte(1) < 0xa0) {  // C1 controls
      out += fmt::format("\\u{:04x}", byte(1));
      ++at;
    } else {
      out += text[at];
    }
  }
  return out + '"';
}

/// Bare only if no YAML reader could take it for anything else.
std::string write_text(const std::string& text, bool in_brackets) {
  const bool bare = !text.empty() && only_alnum_and(in_brackets ? "_-./" : "_-./=+@${}", text) &&
                    (std::isalpha(text[0] & 0xff) || text.find_first_of("_/$") == 0) &&
                    (file_scalar(text).is_string() || file_scalar(text).is_interpolation());
  return bare ? text : double_quoted(text);
}

std::string write_scalar(const Node& node, Strings strings, bool in_brackets) {
  switch (node.kind()) {
    case Node::Kind::Null:
      return "null";
    case Node::Kind::Bool:
      return node.boolean() ? "true" : "false";
    case Node::Kind::Int:
      return std::to_string(node.integer());
    case Node::Kind::Float: {
      std::string text = format_float(node.number());
      if (!std::isfinite(node.number())) return text.insert(text.size() - 3, ".");
      // YAML 1.1 readers take 1e-05 for a string.
      return text.find('.') == text.npos ? text.insert(text.find('e'), ".0") : text;
    }
    case Node::Kind::Missing:
      return in_brackets ? "\"???\"" : "???";
    default:
      const bool escaped = node.is_string() && strings == Strings::Escaped;
      return write_text(escaped ? escape(node.text()) : node.text(), in_brackets);
  }
}

std::string write_flow(const Node& node, Strings strings, bool in_brackets) {
  if (!node.is_list() && !node.is_map()) return write_scalar(node, strings, in_brackets);
  std::string out;
  for (const Node& item : node.items()) out += write_flow(item, strings, true) + ", ";
  for (const auto& [key, value] : node.entries()) {
    out += fmt::format("{}: {}, ", write_text(key, true), write_flow(value, strings, true));
  }
  if (!out.empty()) out.resize(out.size() - 2);
  return node.is_list() ? fmt::format("[{}]", out) : fmt::format("{{{}}}", out);
}

bool fits_on_a_line(const Node& node) {
  constexpr size_t kWidth = 72;
  return node.is_list() ? node.text().size() <= kWidth : node.entries().empty();
}

/// The first line continues what `out` ends with; the others start with `indent`.
void write_block(const Node& node, Strings strings, const std::string& indent, std::string& out) {
  if (fits_on_a_line(node)) {
    out += to_flow_yaml(node, strings) + '\n';
    return;
  }
  const std::string deeper = indent + "  ";
  for (const Node& item : node.items()) {
    out += (out.ends_with('\n') ? indent : "") + "- ";
    write_block(item, strings, deeper, out);
  }
  for (const auto& [key, value] : node.entries()) {
    out += (out.ends_with('\n') ? indent : "") + write_text(key, false);
    out += fits_on_a_line(value) ? ": " : ":\n";
    write_block(value, strings, deeper, out);
  }
}

}  // namespace

std::string to_yaml(const Node& node, Strings strings) {
  std::string out;
  write_block(node, strings, "", out);
  return out;
}

std::string to_flow_yaml(const Node& node, Strings strings) {
  return write_flow(node, strings, false);
}

std::string quote_value(std::string_view value) {
  if (!value.empty() && only_alnum_and("_-./=+@%", value) && argument_scalar(value).is_string()) {
    return std::string(value);
  }
  // Within quotes, backslashes are special only just before a quote.
  std::string out = "\"";
  size_t backslashes = 0;
  for (const char c : value) {
    if (c == '"') out.append(backslashes + 1, '\\');
    backslashes = c == '\\' ? backslashes + 1 : 0;
    out += c;
  }
  return out.append(backslashes, '\\') + '"';
}

std::string quote_for_shell(std::string_view word) {
  if (!word.empty() && only_alnum_and("_-./=+@%:,", word)) return std::string(word);
  std::string out = "'";
  for (const char c : word) out += c == '\'' ? "'\\''" : std::string(1, c);
  return out + '\'';
}

std::string quote_path(const std::string& path) {
  return quote_for_shell(quote_value(escape(path)));
}

std::string quote_override(std::string_view key, std::string_view value) {
  return quote_for_shell(fmt::format("{}={}", key, quote_value(escape(value))));
}

}  // namespace trainer::config
