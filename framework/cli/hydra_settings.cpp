#include "framework/cli/hydra_settings.h"

#include <algorithm>
#include <map>

#include "framework/config/hydra.h"
#include "framework/config/scalar.h"

namespace trainer::cli {
namespace {

using config::Node;
using config::Override;

// As in Hydra, a sweep reads one of these keys and a single run the other.
std::string folder_key(bool multirun) { return multirun ? "hydra.sweep.dir" : "hydra.run.dir"; }

bool is_without_effect(std::string_view key, const Node& value, bool multirun) {
  // A job's folder is named after its values, which serves the purpose of these two.
  const bool is_usual =
      value.text() == "${hydra.job.num}" || value.text() == "${hydra.job.override_dirname}";
  if (key == "hydra.sweep.subdir") return !multirun || is_usual;
  return key == folder_key(!multirun) || config::is_idle_hydra_setting(key, value);
}

/// The keys of the `hydra` block that nothing in `section` depends on, even through the block.
/// The empty section is all that lies outside the block.
std::map<std::string, Node> unread_by(const Node& config, std::string_view section) {
  std::map<std::string, Node> unread;
  Words named;
  const auto note_references = [&](const std::string& key, const Node& value) {
    std::ranges::copy(config::references(key, value), std::back_inserter(named));
  };
  for (const auto& [key, value] : config::leaves(config)) {
    if (config::is_within(key, "hydra")) {
      unread.emplace(key, value);
    } else if (section.empty() || config::is_within(key, section)) {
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

/// Of the two spellings, the one that was set last holds, unless one is made from the other.
void adopt_folder(config::Composition& composition, const std::string& key) {
  Node& config = composition.config;
  const auto unread = unread_by(config, "run.dir");
  const Node* section = config.child("run");
  if (!unread.contains(key) || (section && !section->is_map() && !section->is_null())) return;
  const Node& folder = unread.at(key);
  std::vector<config::Assignment>& history = composition.history;
  const auto last = std::find_if(history.rbegin(), history.rend(), [&](const auto& assignment) {
    return assignment.key == key || assignment.key == "run.dir";
  });
  const bool follows_ours = std::ranges::count(config::references(key, folder), "run.dir") > 0;
  if (last == history.rend() || last->key != key || follows_ours) return;
  config.set("run.dir", folder);
  history.push_back({"run.dir", folder});
}

}  // namespace

void adopt_hydra_settings(Arguments& arguments) {
  std::vector<Override>& overrides = arguments.overrides;
  const auto asks_for_sweep = [](const Override& o) {
    return o.key == "hydra.mode" && config::lower_case(o.value.node.text()) == "multirun";
  };
  if (std::erase_if(overrides, asks_for_sweep) > 0) arguments.multirun = true;

  // One value for a key joins the files' block, where it may replace or feed another.
  const auto joins_block = [](const Override& o) {
    return o.key.starts_with("hydra.") && o.action != Override::Action::Delete &&
           o.value.kind == config::Value::Kind::Single;
  };
  const auto is_idle = [&](const Override& o) {
    return is_without_effect(o.key, o.value.node, arguments.multirun);
  };
  std::erase_if(overrides, [&](const Override& o) { return is_idle(o) && !joins_block(o); });
  for (Override& change : overrides) {
    const bool is_folder = change.key == folder_key(arguments.multirun);
    if (joins_block(change) && (is_folder || is_idle(change))) {
      change.action = Override::Action::Force;
    } else if (is_folder && change.has_value) {
      change = Override::parse("++run.dir" + change.word.substr(change.word.find('=')));
    }
  }
}

void adopt_hydra_settings(config::Composition& composition, bool multirun) {
  Node& config = composition.config;
  const Node* block = config.child("hydra");
  if (!block || (!block->is_map() && !block->is_null())) return;
  const auto settings = config::leaves(*block);
  const std::string folder = folder_key(multirun);
  if (!composition.declared.empty()) adopt_folder(composition, folder);
  const auto unread = unread_by(config, "");
  config.erase("hydra");
  for (const auto& [name, value] : settings) {
    const std::string key = "hydra." + name;
    const bool is_settled = key == folder || is_without_effect(key, value, multirun);
    if (!is_settled || !unread.contains(key)) config.set(key, value);
  }
}

}  // namespace trainer::cli
