#pragma once

// The value syntax that overrides and resolvers' arguments share.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "framework/config/node.h"

namespace trainer::config {

/// What the right side of an override stands for.
struct Value {
  enum class Kind : uint8_t { Single, Sweep, Glob };

  Kind kind = Kind::Single;
  /// Single: the value. Sweep: the list of choices. Glob: lists of patterns, as `include` and
  /// `exclude`.
  Node node;
};

/// One `${...}`.
struct Reference {
  std::string head;                     ///< A key or a resolver's name; it may hold interpolations.
  std::optional<Node::List> arguments;  ///< A resolver's, unresolved.
};

/// Text, and the interpolation after it unless the string ends there.
struct Piece {
  std::string text;
  std::optional<Reference> reference;
};

// Each throws an InputError that says what is wrong; the caller adds where.

Value parse_override_value(std::string_view text);
/// A value without functions or sweeps.
Node parse_element(std::string_view text);
std::vector<Piece> parse_interpolation(std::string_view text);

/// Text that parse_override_value reads as `value`.
std::string to_override_value(const Node& value);

}  // namespace trainer::config
