#pragma once

#include "framework/config/compose.h"
#include "framework/config/yaml.h"
#include "tests/support/support.h"

namespace trainer::config {

inline std::ostream& operator<<(std::ostream& out, const Node& node) {
  return out << to_flow_yaml(node);
}

using Words = std::vector<std::string>;

inline Node yaml(std::string_view text) { return parse_yaml(text, "test.yaml"); }

/// Fails unless `work` throws an InputError that holds all the parts.
inline void check_refused(const std::function<void()>& work,
                          std::initializer_list<std::string> parts) {
  testing::check_mentions(testing::message_of<InputError>(work), parts);
}

inline std::vector<Override> overrides(const Words& words) {
  std::vector<Override> parsed;
  parsed.reserve(words.size());
  for (const std::string& word : words) parsed.push_back(Override::parse(word));
  return parsed;
}

/// Config files in a scratch folder, whose `shipped` stands for the program's own.
struct Tree : testing::TempDir {
  std::vector<KeyInfo> declared;

  Composition compose(const Words& words) const {
    Composer composer({{}, path() / "shipped", 0, [this](const Node&) { return declared; }});
    Problems problems;
    Composition composition = composer.compose(overrides(words), problems);
    problems.raise();
    return composition;
  }
  Node resolved(const Words& words) const { return compose(words).resolved(); }
  std::string conf(const std::string& file) const {
    return "conf=" + quote_value((path() / file).string());
  }
};

}  // namespace trainer::config
