#pragma once

// Typed, self-describing options. A component is a struct whose members hold the defaults:
//
//   struct Options {
//     double lr = 3e-4;
//     void declare(config::Section section) { section.add("lr", lr, "Peak learning rate").above(0);
//     }
//   };

#include <array>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "framework/config/error.h"

namespace trainer::config {

class Node;

/// One declared key, for adding rules to it.
class Option {
 public:
  // Bounds apply to a number, or to each number of a list.
  Option& at_least(double bound);
  Option& above(double bound);
  Option& at_most(double bound);
  Option& below(double bound);
  /// The config must give a value.
  Option& required();
  /// An empty optional is spelled `auto`, not `null`. Either is accepted.
  Option& automatic();
  /// It belongs to one invocation, and is left out of Schema::dump.
  Option& transient();
};

/// The keys under one prefix. Fields are bound by reference and must outlive the schema.
class Section {
 public:
  /// T is bool, int64_t, double, std::string or std::filesystem::path (made absolute, `~`
  /// expanded); std::optional of one of those; std::array<double, 2>; or std::vector of string or
  /// path, for which a single value is a list of one and null is the empty list.
  template <class T>
  Option& add(const std::string& key, T& field, const std::string& help);

  /// One of `names`, in any letter case; the enum's values are their positions.
  template <class Enum>
  Option& choice(const std::string& key, Enum& field, const std::vector<std::string>& names,
                 const std::string& help);

  Section section(const std::string& name);
};

struct KeyInfo {
  std::string key, type, default_value, help;
};

class Schema {
 public:
  Section root();
  Section section(const std::string& name);

  /// Sets the fields from a resolved config. Throws one InputError that lists every unknown key,
  /// wrong type, value out of bounds and missing value.
  void bind(const Node& config);
  /// As bind, but passes over keys that are not declared.
  void bind_known(const Node& config);

  /// The fields' present values.
  Node dump() const;
  std::vector<KeyInfo> keys() const;
};

}  // namespace trainer::config
