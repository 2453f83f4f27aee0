#include "framework/config/defaults.h"

#include <algorithm>

#include <fmt/ranges.h>

#include "framework/base/error.h"
#include "framework/config/hydra.h"
#include "framework/config/limits.h"
#include "framework/config/suggest.h"

namespace trainer::config {
namespace {

namespace fs = std::filesystem;
using Layers = std::vector<Layer>;

/// Where a file sits: the group that its relative names start from, and its package.
struct Scope {
  std::string group, package;
};

/// One line of a defaults list.
struct Entry {
  enum class Kind : uint8_t { Self, Config, Group };

  Kind kind = Kind::Group;
  std::string group;  ///< As written; of a Config, its folder.
  std::optional<std::string> package;
  Node option;
  bool optional = false;
  bool overrides = false;
  std::string origin;
};

std::string replace_all(std::string text, std::string_view from, std::string_view to) {
  for (size_t at = 0; (at = text.find(from, at)) != text.npos; at += to.size()) {
    text.replace(at, from.size(), to);
  }
  return text;
}

/// The package that a group's path stands for.
std::string package_of(const std::string& group) {
  return dotted(split_key(replace_all(group, "/", ".")));
}

std::string full_group(const Entry& entry, const Scope& parent) {
  std::string group = (fs::path("/") / parent.group / entry.group).relative_path();
  group = fs::path(group).lexically_normal();
  if (group.ends_with('/')) group.pop_back();
  return group == "." ? "" : group;
}

std::string full_package(const Entry& entry, const Scope& parent,
                         const std::optional<std::string>& header = {}) {
  std::string package = package_of(entry.group);
  if (entry.package) {
    package = *entry.package == "_here_" ? "" : *entry.package;
  } else if (header) {
    package = "_global_." + *header;
  }
  package = replace_all(package, "_group_", package_of(full_group(entry, parent)));
  package = replace_all(package, "_name_", entry.option.spelling());
  package = join_key(parent.package, package);
  const size_t global = package.rfind("_global_");
  return package_of(global == package.npos ? package : package.substr(global + 8));
}

/// What an override calls this entry: its group, and its package unless that is the usual one.
std::string choice_key(const Entry& entry, const Scope& parent) {
  std::string group = full_group(entry, parent);
  const std::string package = full_package(entry, parent);
  if (package == package_of(group)) return group;
  return fmt::format("{}@{}", group, package.empty() ? "_global_" : package);
}

Entry parse_entry(const Node& line) {
  Entry entry{.origin = line.origin()};
  const bool is_group = line.entries().size() == 1;
  if (!is_group && (line.is_map() || line.is_list() || line.is_null())) {
    reject("{}: a line of `defaults` is `- name` or `- group: option`", entry.origin);
  }
  std::string name = is_group ? line.entries()[0].first : line.spelling();
  while (is_group && (name.starts_with("optional ") || name.starts_with("override "))) {
    (name.starts_with("optional") ? entry.optional : entry.overrides) = true;
    name.erase(0, name.find_first_not_of(' ', name.find(' ')));
  }
  if (const size_t at = name.rfind('@'); at != name.npos && name.find('}', at) == name.npos) {
    entry.package = name.substr(at + 1);
    name.erase(at);
  }
  if (is_group) {
    entry.group = name;
    entry.option = line.entries()[0].second;
  } else {
    entry.kind = name == "_self_" ? Entry::Kind::Self : Entry::Kind::Config;
    entry.option = line.is_interpolation() ? Node::interpolation(name).from(entry.origin) : name;
  }
  return entry;
}

std::vector<Entry> parse_entries(const ConfigFile& file) {
  std::vector<Entry> entries;
  bool has_self = false;
  for (const Node& line : file.defaults) {
    const Entry& entry = entries.emplace_back(parse_entry(line));
    if (entry.kind == Entry::Kind::Self && std::exchange(has_self, true)) {
      reject("{}: _self_ is in the defaults list twice; keep one", entry.origin);
    }
  }
  if (!has_self) entries.push_back({.kind = Entry::Kind::Self});
  return entries;
}

Entry entry_of(const Override& choice) {
  return {.group = choice.key,
          .package = choice.package,
          .option = choice.value.node,
          .origin = choice.origin()};
}

class Expander {
 public:
  Expander(SearchPath search_path, FileCache& cache, const Context& context)
      : search_path_(std::move(search_path)), cache_(cache), context_(context) {}

  Layers expand(const ConfigFile& primary, const std::vector<Override>& overrides) {
    std::vector<Entry> appended;
    for (const Override& choice : overrides) {
      const Entry entry = entry_of(choice);
      if (choice.action == Override::Action::Add) {
        appended.push_back(entry);
      } else {
        auto& table = choice.action == Override::Action::Delete ? deletions_ : choices_;
        table[choice_key(entry, {})] = {entry.option, entry.origin};
      }
    }
    const Scope root{"", full_package({}, {}, primary.package)};
    Layers layers = expand_file(primary, root, appended);

    const SearchPath shipped({context_.conf_dir});
    for (const Override& choice : overrides) {
      const Entry entry = entry_of(choice);
      const auto found = choices_.find(choice_key(entry, {}));
      if (found == choices_.end() || found->second.used) continue;
      if (choice.action == Override::Action::Force || shipped.has_group(choice.key)) {
        std::ranges::copy(expand_entry(choose(entry, {}), {}), std::back_inserter(layers));
      }
    }
    check_all_used();
    return layers;
  }

 private:
  struct Choice {
    Node option;
    std::string origin;
    bool used = false;
  };

  /// Goes through the list backwards, so that an `override` is known before the entry it changes.
  Layers expand_file(const ConfigFile& file, const Scope& scope,
                     const std::vector<Entry>& appended = {}) {
    std::vector<Entry> entries = parse_entries(file);
    for (const Entry& entry : entries) {
      if (!entry.overrides) continue;
      choices_.try_emplace(choice_key(entry, scope), Choice{entry.option, entry.origin});
    }
    std::erase_if(entries, [](const Entry& entry) { return entry.overrides; });
    entries.insert(entries.end(), appended.begin(), appended.end());

    open_files_.push_back(file.path);
    std::vector<Layers> parts(entries.size());
    for (size_t i = entries.size(); i-- > 0;) {
      if (entries[i].kind == Entry::Kind::Self) {
        parts[i] = {{&file, scope.package}};
        continue;
      }
      entries[i] = choose(entries[i], scope);
      if (!entries[i].option.is_interpolation()) parts[i] = expand_entry(entries[i], scope);
    }
    for (size_t i = entries.size(); i-- > 0;) {  // now that the other choices are known
      if (!entries[i].option.is_interpolation()) continue;
      entries[i].option = interpolate(entries[i].option);
      parts[i] = expand_entry(entries[i], scope);
    }
    open_files_.pop_back();

    Layers layers;
    for (const Layers& part : parts) layers.insert(layers.end(), part.begin(), part.end());
    return layers;
  }

  Node interpolate(const Node& option) const {
    Node known = chosen_;
    known.set("defaults", option);
    return *resolve(known, context_).child("defaults");
  }

  Entry choose(Entry entry, const Scope& scope) {
    if (entry.kind != Entry::Kind::Group) return entry;
    const std::string key = choice_key(entry, scope);
    if (const auto choice = choices_.find(key); choice != choices_.end()) {
      choice->second.used = true;
      entry.option = choice->second.option;
      entry.origin = choice->second.origin;
      entry.optional = false;
    }
    if (const auto deletion = deletions_.find(key); deletion != deletions_.end()) {
      if (deletion->second.option.is_null() || deletion->second.option == entry.option) {
        deletion->second.used = true;
        entry.option = {};
      }
    }
    known_groups_.push_back(key);
    return entry;
  }

  Layers expand_entry(const Entry& entry, const Scope& scope) {
    if (entry.kind == Entry::Kind::Config) return include_config(entry, scope);
    const std::string key = choice_key(entry, scope);
    if (entry.option.is_null()) return {};
    if (entry.option.is_missing() || entry.option.is_map()) {
      reject("{}: the group {} needs a choice; add {}=NAME to the command{}", entry.origin, key,
             key, list_options(full_group(entry, scope)));
    }
    if (!entry.option.is_list()) {
      if (const auto [first, is_new] = origins_.emplace(key, entry.origin); !is_new) {
        reject("{}: the group {} is also chosen by {}; change it with {}=NAME, or `override`",
               first->second, key, entry.origin, key);
      }
      chosen_.set(key, entry.option);
      return include(entry, scope);
    }
    Layers layers;
    for (size_t i = entry.option.items().size(); i-- > 0;) {
      Entry item = entry;
      item.option = entry.option.items()[i];
      const Layers part = include(item, scope);
      layers.insert(layers.begin(), part.begin(), part.end());
    }
    return layers;
  }

  /// `- folder/name`, which is an option of that folder that no override can change.
  Layers include_config(Entry entry, const Scope& scope) {
    const fs::path path = entry.option.spelling();
    entry.group = path.parent_path();
    entry.option = path.filename().string();
    const std::string group = full_group(entry, scope);
    if (!group.starts_with("..")) return include(entry, scope);

    // A file above the config folder brings its own folder, as a primary config does.
    std::vector<fs::path> folders = search_path_.folders();
    folders.insert(folders.begin(), folders.front() / group);
    const SearchPath outer = std::exchange(search_path_, SearchPath(folders));
    entry.group = "/";
    Layers layers = include(entry, scope);
    search_path_ = outer;
    return layers;
  }

  Layers include(const Entry& entry, const Scope& scope) {
    const std::string group = full_group(entry, scope);
    const std::string option = entry.option.spelling();
    const std::vector<fs::path> files = search_path_.find(fs::path(group) / option);
    if (files.empty()) {
      if (entry.optional) return {};
      reject("{}: there is no config '{}'{}{}", entry.origin, option,
             group.empty() ? "" : " in the group " + group, list_options(group));
    }
    // A file may extend one of the same name in a later folder.
    const auto path = std::ranges::find_if(files, [&](const fs::path& file) {
      return std::ranges::none_of(open_files_, [&](const fs::path& open) {
        std::error_code ignored;
        return fs::equivalent(file, open, ignored);
      });
    });
    if (path == files.end()) {
      reject("{}: {} includes itself; remove this line", entry.origin, files[0].string());
    }
    check_depth(open_files_.size(), entry.origin);
    if (++file_count_ > kMaxFiles) {
      reject("{}: the defaults lists include more than {} files", entry.origin, kMaxFiles);
    }
    const ConfigFile& file = cache_.load(*path);
    return expand_file(file, {group, full_package(entry, scope, file.package)});
  }

  std::string list_options(const std::string& group) const {
    const std::vector<std::string> options = search_path_.options(group);
    return options.empty() ? "" : fmt::format("; choose from {}", fmt::join(options, ", "));
  }

  void check_all_used() const {
    Problems problems;
    for (const auto& [key, choice] : choices_) {
      if (choice.used) continue;
      const std::string group = key.substr(0, key.find('@'));
      if (is_idle_hydra_setting(group, choice.option)) continue;
      if (group.starts_with("hydra/")) {
        problems.add(fmt::format("{}: Hydra's group {} has no counterpart here; remove this line",
                                 choice.origin, group));
        continue;
      }
      const auto twin =
          std::ranges::find_if(known_groups_, [&, &key = key](const std::string& known) {
            return known != key && known.substr(0, known.find('@')) == group;
          });
      problems.add(fmt::format(
          "{}: no earlier defaults list has the group {}; {}add it with +{}={}", choice.origin, key,
          twin == known_groups_.end() ? "" : fmt::format("choose {}, or ", *twin), key,
          choice.option.spelling()));
    }
    for (const auto& [key, deletion] : deletions_) {
      if (deletion.used) continue;
      problems.add(fmt::format("{}: no defaults list makes that choice of {}; drop the argument",
                               deletion.origin, key));
    }
    problems.raise();
  }

  SearchPath search_path_;
  FileCache& cache_;
  const Context& context_;
  std::map<std::string, Choice> choices_, deletions_;
  std::map<std::string, std::string> origins_;  ///< Of each group that has been chosen.
  std::vector<std::string> known_groups_;
  Node chosen_ = Node::map();
  std::vector<fs::path> open_files_;
  size_t file_count_ = 0;
};

}  // namespace

std::vector<Layer> expand_defaults(const ConfigFile& primary, const std::vector<Override>& choices,
                                   const SearchPath& search_path, FileCache& cache,
                                   const Context& context) {
  return Expander(search_path, cache, context).expand(primary, choices);
}

}  // namespace trainer::config
