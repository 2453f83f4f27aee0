#pragma once

// Typed, self-describing options. A component is a struct whose members hold the defaults:
//
//   struct Options {
//     double lr = 3e-4;
//     void declare(config::Section keys) { keys.add("lr", lr, "Peak learning rate").above(0); }
//   };

#include <array>
#include <cstdint>
#include <deque>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "framework/base/error.h"
#include "framework/config/node.h"

namespace trainer::config {

class Schema;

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
  /// Its text is a path, and made absolute as one, unless it is one of `words`.
  Option& path_unless(std::vector<std::string> words);

 private:
  friend class Schema;
  friend class Section;

  struct Bound {
    std::string wording;
    std::function<bool(double)> holds;
  };

  /// Sets the field, or says what is wrong with the value.
  std::optional<std::string> assign(const Node& value);
  Node value() const;
  std::string type() const;

  std::string key_, type_, help_;
  /// The value in the field's type, or nothing if it has no such reading.
  std::function<std::optional<Node>(const Node&)> convert_;
  std::function<void(const Node&)> store_;
  std::function<Node()> load_;
  std::vector<Bound> bounds_;
  bool nullable_ = false, required_ = false, automatic_ = false, transient_ = false;
  bool given_ = false;  ///< By this or an earlier bind.
};

/// The keys under one prefix. Fields are bound by reference and must outlive the schema.
class Section {
 public:
  /// T is bool, int64_t, double, std::string or std::filesystem::path (made absolute, `~`
  /// expanded); std::optional of one of those; std::array<double, 2>; or std::vector of one of
  /// those but bool, for which a single value is a list of one and null is the empty list.
  template <class T>
  Option& add(const std::string& key, T& field, const std::string& help);

  /// One of `names`, in any letter case; the enum's values are their positions.
  template <class Enum>
  Option& choice(const std::string& key, Enum& field, const std::vector<std::string>& names,
                 const std::string& help) {
    return add_choice(
        key, names, help, [&field] { return static_cast<size_t>(field); },
        [&field](size_t position) { field = static_cast<Enum>(position); });
  }

  /// A list of maps, each with the keys that Entry::declare adds to a section.
  template <class Entry>
  Option& list(const std::string& key, std::vector<Entry>& field, const std::string& help) {
    return add_list(
        key, help, [&field] { return field.size(); },
        [&field](size_t count) { field.assign(count, Entry{}); },
        [&field](size_t index, const Section& keys) { field[index].declare(keys); });
  }

  Section section(const std::string& name);

 private:
  friend class Schema;

  Section(Schema& schema, std::string prefix) : schema_(&schema), prefix_(std::move(prefix)) {}
  Option& declare(const std::string& key, const std::string& type, const std::string& help);
  Option& add_choice(const std::string& key, const std::vector<std::string>& names,
                     const std::string& help, const std::function<size_t()>& get,
                     const std::function<void(size_t)>& set);
  Option& add_list(const std::string& key, const std::string& help,
                   const std::function<size_t()>& size, const std::function<void(size_t)>& reset,
                   const std::function<void(size_t, const Section&)>& declare_entry);

  Schema* schema_;
  std::string prefix_;
};

struct KeyInfo {
  std::string key, type;
  std::string default_value;  ///< As flow YAML; `???` if the key is required.
  std::string help;

  bool operator==(const KeyInfo&) const = default;
};

class Schema {
 public:
  Section root();
  Section section(const std::string& name);

  /// Sets the fields from a resolved config. Throws one InputError that lists every unknown key,
  /// wrong type, value out of bounds and missing value. A field whose key the config lacks keeps
  /// its value, so configs can be bound in layers.
  void bind(const Node& config);
  /// As bind, but ignores keys that are not declared.
  void bind_known(const Node& config);
  /// The declared keys whose values the last bind did not take, so that their fields say nothing.
  const std::vector<std::string>& refused() const { return refused_; }

  /// The fields' present values.
  Node dump() const;
  std::vector<KeyInfo> keys() const;

 private:
  friend class Section;

  Option* find(const std::string& key);
  void bind(const Node& config, bool strict);

  std::deque<Option> options_;
  std::vector<std::string> refused_;
};

}  // namespace trainer::config
