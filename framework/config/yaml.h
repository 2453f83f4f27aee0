#pragma once

// Configs as text.

#include <string>
#include <string_view>

#include "framework/config/node.h"

namespace trainer::config {

/// One YAML document, typed as Hydra types it. An empty one is an empty map.
Node parse_yaml(std::string_view text, const std::string& source_name);
/// Its strings are only text, and its keys come sorted.
Node parse_json(std::string_view text, const std::string& source_name);

/// Escaped text reads back as the same String, also if it holds `${` or is `???`.
enum class Strings : uint8_t { Escaped, Verbatim };

std::string to_yaml(const Node& node, Strings strings = Strings::Escaped);
/// On one line.
std::string to_flow_yaml(const Node& node, Strings strings = Strings::Escaped);

/// A `key=value` word that can be pasted into a shell, and gives the key exactly that string.
std::string quote_override(std::string_view key, std::string_view value);
/// What can be pasted into a shell after `key=`, and gives the key exactly that path.
std::string quote_path(const std::string& path);
/// In quotes if an override would not take it for one string. Interpolations stay live.
std::string quote_value(std::string_view value);
/// A word that a shell passes on unchanged.
std::string quote_for_shell(std::string_view word);

}  // namespace trainer::config
