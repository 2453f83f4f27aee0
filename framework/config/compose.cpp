#include "framework/config/compose.h"

#include <algorithm>
#include <set>

#include <fmt/ranges.h>

#include "framework/config/editor.h"
#include "framework/config/scalar.h"
#include "framework/config/yaml.h"

namespace trainer::config {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPrimaryKey = "conf";
constexpr std::string_view kVariables = "vars";

Node default_values(const std::vector<KeyInfo>& declared) {
  Node defaults = Node::map();
  for (const KeyInfo& info : declared) {
    const Node value = parse_yaml("value: " + info.default_value, "the default of " + info.key);
    defaults.set(info.key, value.entries().at(0).second);
  }
  return defaults;
}

/// The part of a key that goes through maps: a reference to one item names the whole list.
std::string through_maps(const Node& config, const std::string& key) {
  std::string reached;
  const Node* node = &config;
  for (const std::string& part : split_key(key)) {
    if (!node || !node->is_map()) break;
    node = node->child(part);
    reached = join_key(reached, part);
  }
  return reached;
}

/// As expand_defaults, but a choice that fails is noted and skipped. So are the `edits` of its
/// section, which were meant for another file.
std::vector<Layer> expand_what_works(const ConfigFile& primary, std::vector<Override> choices,
                                     std::vector<Override>& edits, const SearchPath& search_path,
                                     FileCache& cache, Composition& composition,
                                     Problems& problems) {
  for (;;) {
    try {
      return expand_defaults(primary, choices, search_path, cache, composition.context);
    } catch (const InputError& error) {
      const std::string message = error.what();
      const auto failed = std::ranges::find_if(
          choices, [&](const Override& choice) { return message.starts_with(choice.origin()); });
      if (failed == choices.end()) {
        problems.add(message);
        problems.raise();
      }
      problems.add(message.substr(0, message.find('\n', failed->origin().size())));
      std::string section = failed->package.value_or(failed->key);
      std::ranges::replace(section, '/', '.');
      std::erase_if(edits, [&](const Override& edit) { return is_within(edit.key, section); });
      composition.skipped.push_back(failed->key);
      choices.erase(failed);
    }
  }
}

}  // namespace

Node Composition::settings(Problems& problems) const {
  Node settings = resolve(config, context, problems);
  std::set<std::string> variables{std::string(kVariables)};
  for (const Assignment& assignment : history) {
    for (const std::string& key : references(assignment.key, assignment.value)) {
      const std::string named = through_maps(config, key);
      if (!context.defaults.child(named.substr(0, named.find('.')))) variables.insert(named);
    }
  }
  for (const auto& [key, value] : leaves(config)) {
    const auto holds_it = [&, &key = key](const std::string& v) { return is_within(key, v); };
    if (value.is_missing() && std::ranges::any_of(variables, holds_it)) {
      problems.add(
          fmt::format("{0}: {1} needs a value; add {1}=... to the command", value.origin(), key));
    }
  }
  for (const std::string& key : variables) settings.erase(key);
  return settings;
}

std::vector<std::string> Composition::doubtful_keys(const Node& settings) const {
  constexpr size_t kMaxGuesses = 50;  // each is compared with every key
  std::vector<std::string> names;
  std::vector<std::string> doubtful;
  std::vector<std::string> failed = skipped;
  names.reserve(declared.size());
  for (const KeyInfo& info : declared) names.push_back(info.key);
  for (const auto& [key, value] : leaves(config)) {
    if (value.is_null()) continue;
    const bool is_declared = std::ranges::any_of(
        names, [&, &key = key](const auto& name) { return is_within(name, key); });
    const bool is_kept = settings.find(key) != nullptr;
    if (is_declared != is_kept && failed.size() < kMaxGuesses) failed.push_back(key);
  }
  for (const std::string& key : failed) {
    const size_t before = doubtful.size();
    std::ranges::copy_if(names, std::back_inserter(doubtful),
                         [&](const std::string& name) { return is_within(name, key); });
    if (doubtful.size() == before) doubtful.push_back(meant_key(key, names));
  }
  std::erase(doubtful, "");
  return doubtful;
}

Composer::Composer(Options options) : options_(std::move(options)) {
  for (const fs::path& folder : options_.config_dirs) {
    std::error_code ignored;
    if (!fs::is_directory(folder, ignored)) {
      reject("the config folder '{}' does not exist; check --config-dir", folder.string());
    }
  }
}

std::optional<fs::path> Composer::find_primary(const std::vector<Override>& overrides) const {
  const auto last =
      std::ranges::find(overrides.rbegin(), overrides.rend(), kPrimaryKey, &Override::key);
  if (last == overrides.rend()) return {};
  const Value& value = last->value;
  const bool is_sweep = value.kind == Value::Kind::Sweep;
  std::string name = expand_home((is_sweep ? value.node.items()[0] : value.node).spelling());

  // A folder with primary configs of its own stands in for the shipped ones.
  std::vector<fs::path> folders = options_.config_dirs;
  if (SearchPath(folders).options("").empty()) {
    folders.insert(folders.end(), {options_.own_dir, options_.shipped_dir});
  }
  const SearchPath named(folders);
  const SearchPath here({"."});
  std::error_code ignored;
  const bool is_file = fs::is_regular_file(name, ignored);
  if (is_file && options_.config_dirs.empty() && config_name(name) != name) return name;
  for (const auto& files : {named.find(name), here.find(name), here.find(name + "/config")}) {
    if (!files.empty()) return files[0];
  }
  if (is_file) return name;
  if (fs::is_directory(name, ignored) && name.find('/') != name.npos) {
    reject("{}: the folder has no config.yaml; name a run's folder, or a config file",
           last->origin());
  }

  const std::vector<fs::path> shipped = SearchPath({options_.shipped_dir}).find(name);
  reject("{}: there is no config or file '{}'; choose from {}{}", last->origin(), name,
         fmt::join(named.options(""), ", "),
         shipped.empty() ? "" : ", or give " + quote_override("conf", shipped[0].string()));
}

SearchPath Composer::search_path_from(const std::optional<fs::path>& primary) const {
  std::vector<fs::path> folders = options_.config_dirs;
  folders.insert(folders.end(), {options_.own_dir, options_.shipped_dir});
  const bool is_ours = primary && primary->has_parent_path() &&
                       (primary->parent_path() == options_.own_dir ||
                        primary->parent_path() == options_.shipped_dir);
  if (primary && !is_ours) {
    folders.insert(folders.begin(), primary->has_parent_path() ? primary->parent_path() : ".");
  }
  return SearchPath(folders);
}

SearchPath Composer::search_path(const std::vector<Override>& overrides) const {
  return search_path_from(find_primary(overrides));
}

Composition Composer::compose(const std::vector<Override>& overrides, Problems& problems) {
  Composition composition{.context = {options_.now, options_.shipped_dir}};
  const auto is_single = [](const Override& o) { return o.value.kind == Value::Kind::Single; };
  for (const Override& change : overrides) {
    if (is_single(change)) continue;
    composition.skipped.push_back(change.key);
    problems.add(
        fmt::format("{}: this is a sweep, which needs --multirun; a list is written [a,b]; {}",
                    change.origin(), change.quoting_hint()));
    if (change.key == kPrimaryKey) problems.raise();
  }
  const std::optional<fs::path> primary = find_primary(overrides);
  const SearchPath search_path = search_path_from(primary);
  std::vector<Override> choices;
  std::vector<Override> edits;
  for (const Override& change : overrides) {
    if (change.key == kPrimaryKey || !is_single(change)) continue;
    const bool is_choice = search_path.has_group(change.key) && !change.value.node.is_map();
    (is_choice ? choices : edits).push_back(change);
  }

  const ConfigFile empty{.body = Node::map()};
  const ConfigFile& root = primary ? cache_.load(*primary) : empty;
  const std::vector<Layer> layers =
      expand_what_works(root, choices, edits, search_path, cache_, composition, problems);
  build_config(composition, layers, edits, options_.declarations, problems);
  composition.context.defaults = default_values(composition.declared);
  return composition;
}

}  // namespace trainer::config
