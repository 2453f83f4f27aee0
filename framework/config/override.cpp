#include "framework/config/override.h"

#include <algorithm>
#include <cctype>

#include <fmt/ranges.h>

#include "framework/base/credentials.h"
#include "framework/base/error.h"
#include "framework/config/limits.h"
#include "framework/config/scalar.h"
#include "framework/config/yaml.h"

namespace trainer::config {
namespace {

bool is_key(std::string_view key) {
  const auto allowed = [](unsigned char c) {
    return std::isalnum(c) || c >= 0x80 || std::string_view("_-$./[]").find(c) != std::string::npos;
  };
  return !split_key(key).empty() && std::ranges::all_of(key, allowed) && !key.starts_with('.') &&
         !key.ends_with('.') && key.find("..") == key.npos;
}

}  // namespace

Override Override::parse(const std::string& word) {
  if (word.ends_with('\r')) {
    reject("argument '{:.200}' ends in a carriage return; save the script with Unix line ends",
           trim(hide_credentials(word.substr(0, word.size() - 1))));
  }
  Override result{.word = word};
  const size_t equals = word.find('=');
  std::string_view left = trim(std::string_view(word).substr(0, equals));
  for (const auto& [prefix, action] : {std::pair<std::string_view, Action>{"++", Action::Force},
                                       {"+", Action::Add},
                                       {"~", Action::Delete}}) {
    if (!left.starts_with(prefix)) continue;
    result.action = action;
    left.remove_prefix(prefix.size());
    break;
  }
  const size_t at = left.find('@');
  result.key = left.substr(0, at);
  if (at != left.npos) result.package = left.substr(at + 1);
  result.has_value = equals != word.npos;
  if (!is_key(result.key) || (!result.has_value && result.action != Action::Delete)) {
    reject("{}: expected KEY=VALUE with no spaces around the =, or conf=NAME_OR_FILE",
           result.origin());
  }
  check_depth(split_key(left).size(), result.origin());
  if (!result.has_value) return result;
  try {
    result.value = parse_override_value(std::string_view(word).substr(equals + 1));
  } catch (const InputError& error) {
    // The parser's message quotes the text at which it stopped.
    reject("{}: {}; {}", result.origin(),
           hide_credentials(word) == word ? error.what() : "the value does not parse",
           result.quoting_hint());
  }
  result.value.node = std::move(result.value.node).from(result.origin());
  return result;
}

std::string Override::origin() const {
  constexpr size_t kLongest = 200;
  const std::string shown = hide_credentials(word);
  return fmt::format("argument '{}{}'", shown.substr(0, kLongest),
                     shown.size() > kLongest ? "..." : "");
}

Override Override::choose(const Node& choice) const {
  return parse(word.substr(0, word.find('=') + 1) + to_override_value(choice));
}

std::string Override::quoting_hint() const {
  constexpr size_t kLongest = 1000;
  if (word.size() > kLongest || hide_credentials(word) != word)
    return "if it is text, put quotes around it";
  const size_t equals = word.find('=');
  return "if it is text, write " + quote_override(word.substr(0, equals), word.substr(equals + 1));
}

std::vector<std::string> split_key(std::string_view key) {
  std::vector<std::string> parts;
  for (size_t start = 0; start < key.size();) {
    const size_t end = std::min(key.find_first_of(".[]", start), key.size());
    if (end > start) parts.emplace_back(key.substr(start, end - start));
    start = end + 1;
  }
  return parts;
}

std::string dotted(const std::vector<std::string>& parts) {
  return fmt::format("{}", fmt::join(parts, "."));
}

}  // namespace trainer::config
