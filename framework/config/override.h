#pragma once

#include "framework/config/grammar.h"

namespace trainer::config {

/// One argument such as `optim.lr=1e-4`, `+logger=csv` or `~seed`.
struct Override {
  enum class Action : uint8_t { Set, Add, Force, Delete };  // no prefix, +, ++, ~

  Action action = Action::Set;
  std::string key;                     ///< Or a group.
  std::optional<std::string> package;  ///< After `@`.
  bool has_value = true;               ///< Only a Delete can lack one.
  Value value;
  std::string word;  ///< As typed.

  static Override parse(const std::string& word);

  std::string origin() const;
  /// The same override, with one value in place of its sweep.
  Override choose(const Node& choice) const;
  /// The remedy if the value was meant as text.
  std::string quoting_hint() const;
};

/// "a.b[0]" gives a, b and 0.
std::vector<std::string> split_key(std::string_view key);
std::string dotted(const std::vector<std::string>& parts);

}  // namespace trainer::config
