#include "framework/cli/hydra_settings.h"

#include <algorithm>
#include <map>

#include "framework/config/hydra.h"
#include "framework/config/scalar.h"

namespace trainer::cli {
namespace {

using config::Node;
using config::Override;

// As in Hydra, a sweep reads one of these sections and a single run the other.
std::string folder_key(bool multirun) { return multirun ? "hydra.sweep.dir" : "hydra.run.dir"; }

bool is_without_effect(std::string_view key, const Node& value, bool multirun) {
  return config::is_within(key, multirun ? "hydra.run" : "hydra.sweep") ||
         config::is_idle_hydra_setting(key, value);
}

/// The keys of the `hydra` block that no value outside it depends on, even through the block.
std::map<std::string, Node> unread_settings(const Node& config) {
  std::map<std::string, Node> unread;
  Words named;
  const auto note_references = [&](const std::string& key, const Node& value) {
    std::ranges::copy(config::references(key, value), std::back_inserter(named));
  };
  for (const auto& [key, value] : config::leaves(config)) {
    if (config::is_within(key, "hydra")) {
      unread.emplace(key, value);
    } else {
      note_references(key, value);
    }
  }
  while (!named.empty()) {
    const std::string name = std::move(named.back());
    named.pop_back();
    for (auto at = unread.lower_bound(name); at != unread.end() && at->first.starts_with(name);) {
      const bool is_read = config::is_within(at->first, name);
      if (is_read) note_references(at->first, at->second);
      at = is_read ? unread.erase(at) : std::next(at);
    }
  }
  return unread;
}

/// Of the two spellings, the one that was set last holds.
void adopt_folder(config::Composition& composition, const std::string& key) {
  const auto unread = unread_settings(composition.config);
  if (!unread.contains(key)) return;
  const Node& folder = unread.at(key);
  composition.config.erase(key);
  std::vector<config::Assignment>& history = composition.history;
  const auto last = std::find_if(history.rbegin(), history.rend(), [&](const auto& assignment) {
    return assignment.key == key || assignment.key == "run.dir";
  });
  const bool follows_ours = std::ranges::count(config::references(key, folder), "run.dir") > 0;
  if (last == history.rend() || last->key != key || follows_ours) return;
  composition.config.set("run.dir", folder);
  history.push_back({"run.dir", folder});
}

}  // namespace

void adopt_hydra_settings(Arguments& arguments) {
  std::vector<Override>& overrides = arguments.overrides;
  const auto asks_for_sweep = [](const Override& o) {
    return o.key == "hydra.mode" && config::lower_case(o.value.node.text()) == "multirun";
  };
  if (std::erase_if(overrides, asks_for_sweep) > 0) arguments.multirun = true;

  std::erase_if(overrides, [&](const Override& o) {
    return is_without_effect(o.key, o.value.node, arguments.multirun);
  });
  for (Override& change : overrides) {
    if (change.key == folder_key(arguments.multirun) && change.has_value)
      change = Override::parse("++run.dir" + change.word.substr(change.word.find('=')));
  }
}

void adopt_hydra_settings(config::Composition& composition, bool multirun) {
  Node& config = composition.config;
  if (const Node* block = config.child("hydra"); !block || !block->is_map()) return;
  adopt_folder(composition, folder_key(multirun));
  const auto unread = unread_settings(config);
  const auto block = config::leaves(*config.child("hydra"));
  config.erase("hydra");
  for (const auto& [name, value] : block) {
    const std::string key = "hydra." + name;
    if (!unread.contains(key) || !is_without_effect(key, value, multirun)) config.set(key, value);
  }
}

}  // namespace trainer::cli
