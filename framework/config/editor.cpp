#include "framework/config/editor.h"

#include <algorithm>

#include "framework/config/limits.h"
#include "framework/config/suggest.h"
#include "framework/config/yaml.h"

namespace trainer::config {
namespace {

using Path = std::vector<std::string>;

bool clash(const Node& a, const Node& b) {
  return (a.is_map() && b.is_list()) || (a.is_list() && b.is_map());
}

class Editor {
 public:
  explicit Editor(Composition& composition)
      : config_(composition.config),
        history_(composition.history),
        declared_(composition.declared),
        context_(composition.context) {}

  void merge(const Layer& layer) {
    Node content;
    check_depth(split_key(layer.package).size(), layer.file->path);
    content.set(layer.package, layer.file->body);
    budget_.charge(content, 0, layer.file->path);
    Path path;
    merge(config_, path, content);
  }

  void apply(const Override& change) {
    const Path path = split_key(change.key);
    const Node& value = change.value.node;
    try {
      if (change.package) reject("only a group takes an @package, and '{}' is none", change.key);
      if (change.action == Override::Action::Delete) return remove(path, change);
      const Node* present = config_.find(dotted(path));
      if (change.action == Override::Action::Add && present && !present->is_null() &&
          !present->is_missing() && !value.is_map() && !value.is_list() &&
          !counts_as_present(dotted(path))) {
        reject("{} is already set at {}; drop the +", change.key, present->origin());
      }
      // One item of a list can be set while the others keep their defaults.
      const Path owner(path.begin(), path.end() - 1);
      const auto info = std::ranges::find(declared_, dotted(owner), &KeyInfo::key);
      if (info != declared_.end() && info->default_value.starts_with('[') &&
          !config_.find(info->key)) {
        put(owner, parse_yaml(info->default_value, "the default of " + info->key), false);
      }
      put(path, value, change.action != Override::Action::Set);
    } catch (const InputError& error) {
      reject("{}: {}", change.origin(), error.what());
    }
  }

 private:
  void merge(Node& target, Path& path, const Node& source) {
    if (source.is_map()) materialize(target, path);
    if (clash(target, source)) {
      reject("{}: {} is a {} here but not at {}; make the two agree", source.origin(), dotted(path),
             source.is_map() ? "map" : "list", target.origin());
    }
    if (!source.is_map() || !target.is_map()) {
      target = source;
      record(dotted(path), source);
      return;
    }
    for (const auto& [key, value] : source.entries()) {
      Node* existing = target.child(key);
      if (existing && value.is_missing()) continue;
      if (!existing && target.entries().size() == kMaxKeysPerMap) {
        reject("{}: a map has more than {} keys; split it", value.origin(), kMaxKeysPerMap);
      }
      path.push_back(key);
      merge(existing ? *existing : target.entries().emplace_back(key, Node()).second, path, value);
      path.pop_back();
    }
  }

  /// Before keys are written under `${other}`, it becomes a copy of what it names.
  void materialize(Node& node, const Path& path) {
    const Node* named = node.is_interpolation() ? referent(config_, path, context_) : nullptr;
    if (!named || (!named->is_map() && !named->is_list())) return;
    budget_.charge(*named, path.size(), node.origin());
    node = Node(*named);
  }

  void record(const std::string& key, const Node& value) {
    if (!value.is_map()) history_.push_back({key, value});
    for (const auto& [name, child] : value.entries()) record(join_key(key, name), child);
  }

  void put(const Path& path, const Node& value, bool may_add) {
    Node* node = &config_;
    Path reached;
    for (const std::string& part : path) {
      materialize(*node, reached);
      const std::string parent = dotted(reached);
      reached.push_back(part);
      // The keys of a declared list's entries are checked when they are bound.
      if (node->is_list() && counts_as_present(parent)) may_add = true;
      if (!node->child(part)) {
        if (node->is_list()) {
          reject("{} has {} items, counted from 0, and no item '{}'", parent, node->items().size(),
                 part);
        }
        if (!may_add && !counts_as_present(dotted(path))) {
          reject_unknown(dotted(path), " (a leading + adds a new key)");
        }
        if (!node->is_map()) *node = Node::map().from(value.origin());
        node->entries().emplace_back(part, Node());
      }
      node = node->child(part);
    }

    const std::string key = dotted(path);
    if (value.is_map()) materialize(*node, path);
    if (value.is_map() && (node->is_map() || (node->is_null() && counts_as_present(key)))) {
      for (const auto& [name, child] : value.entries()) {
        reached.push_back(name);
        put(reached, child, may_add);
        reached.pop_back();
      }
      return;
    }
    if (node->is_list() && value.is_map()) reject("{} is a list; write it as [a,b]", key);
    if (!node->entries().empty() && !value.is_null() && !value.is_missing() &&
        !value.is_interpolation()) {
      reject("{} is a section; set one of its keys, such as {}", key,
             join_key(key, node->entries()[0].first));
    }
    *node = value;
    record(key, value);
  }

  void remove(const Path& path, const Override& change) {
    const std::string key = dotted(path);
    const Node* present = config_.find(key);
    if (!present && !counts_as_present(key)) reject_unknown(key, "");
    if (present && !change.value.node.is_null() && *present != change.value.node) {
      reject("{} is {}, not {}; write ~{} to delete it whatever it is", key, present->text(),
             change.value.node.text(), key);
    }
    config_.erase(key);
    history_.push_back({key, Node().from(change.origin()), true});
  }

  bool counts_as_present(const std::string& key) const {
    return std::ranges::any_of(declared_,
                               [&](const KeyInfo& k) { return is_within(k.key, key); }) &&
           std::ranges::none_of(
               history_, [&](const Assignment& a) { return a.deleted && is_within(key, a.key); });
  }

  [[noreturn]] void reject_unknown(const std::string& key, std::string_view remedy) const {
    for (const Assignment& earlier : history_) {
      if (earlier.deleted && is_within(key, earlier.key)) {
        reject("{} was deleted by {}{}", key, earlier.value.origin(), remedy);
      }
    }
    std::vector<std::string> keys;
    keys.reserve(declared_.size());
    for (const KeyInfo& info : declared_) keys.push_back(info.key);
    for (const auto& [name, value] : leaves(config_)) keys.push_back(name);
    // With declared keys, a new key would only be refused later.
    reject("unknown key '{}'{}{}", key, suggest_key(key, keys), declared_.empty() ? remedy : "");
  }

  Node& config_;
  std::vector<Assignment>& history_;
  const std::vector<KeyInfo>& declared_;
  const Context& context_;
  Budget budget_;
};

}  // namespace

void build_config(Composition& composition, const std::vector<Layer>& layers,
                  const std::vector<Override>& edits, const Composer::Declarations& declarations,
                  Problems& problems) {
  Editor editor(composition);
  for (const Layer& layer : layers) editor.merge(layer);
  composition.declared = declarations(composition.config);
  for (const Override& change : edits) {
    try {
      editor.apply(change);
    } catch (const InputError& error) {
      problems.add(error.what());
      composition.skipped.push_back(change.key);
    }
  }
  composition.declared = declarations(composition.config);
}

}  // namespace trainer::config
