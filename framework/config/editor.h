#pragma once

#include "framework/config/defaults.h"
#include "framework/config/limits.h"
#include "framework/config/schema.h"

namespace trainer::config {

/// One value that a file or an argument gave, or took away.
struct Assignment {
  std::string key;
  Node value;
  bool deleted = false;
};

/// Builds one config from files and overrides, and keeps the record of who set what.
class Editor {
 public:
  explicit Editor(const Context& context) : context_(context) {}

  void merge(const Layer& layer);
  /// A key of `declared` counts as present, unless an override has deleted it.
  void apply(const Override& change, const std::vector<KeyInfo>& declared);

  const Node& config() const { return config_; }
  const std::vector<Assignment>& history() const { return history_; }

 private:
  using Path = std::vector<std::string>;

  void merge(Node& target, Path& path, const Node& source);
  void put(const Path& path, const Node& value, bool may_add, const std::vector<KeyInfo>& declared);
  void remove(const Path& path, const Override& change, const std::vector<KeyInfo>& declared);
  /// Before keys are written under `${other}`, it becomes a copy of what it names.
  void materialize(Node& node, const Path& path);
  void record(const std::string& key, const Node& value);
  bool counts_as_present(const std::string& key, const std::vector<KeyInfo>& declared) const;
  [[noreturn]] void reject_unknown(const std::string& key, const std::vector<KeyInfo>& declared,
                                   std::string_view remedy) const;

  const Context& context_;
  Node config_ = Node::map();
  std::vector<Assignment> history_;
  Budget budget_;
};

}  // namespace trainer::config
