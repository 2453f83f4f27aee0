#include "framework/hub/dataset.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <map>
#include <ranges>
#include <set>

#include <fmt/ranges.h>
#include <fnmatch.h>

#include "framework/base/error.h"
#include "framework/data/formats/format.h"

namespace trainer::hub {
namespace {

namespace fs = std::filesystem;
using Parts = std::span<const std::string>;

std::vector<std::string> parts_of(const fs::path& path) {
  std::vector<std::string> parts(path.begin(), path.end());
  std::erase(parts, "");
  return parts;
}

bool matches(const std::string& pattern, const std::string& name) {
  return fnmatch(pattern.c_str(), name.c_str(), FNM_PERIOD) == 0;
}

/// Whether `glob` matches all of `path`. "**" stands for any number of its parts.
bool matches(Parts glob, Parts path) {
  if (glob.empty()) return path.empty();
  if (glob[0] == "**")
    return matches(glob.subspan(1), path) || (!path.empty() && matches(glob, path.subspan(1)));
  return !path.empty() && matches(glob[0], path[0]) && matches(glob.subspan(1), path.subspan(1));
}

/// What describes a dataset, and is no part of its data.
bool is_metadata(const fs::path& file) {
  constexpr std::array<std::string_view, 9> kNames{
      "README.md",         "config.json", "dataset_info.json", "dataset_infos.json", "state.json",
      "dataset_dict.json", "LICENSE",     "LICENSE.txt",       "requirements.txt"};
  return std::ranges::count(kNames, file.filename().native()) > 0 ||
         std::ranges::any_of(parts_of(file),
                             [](const std::string& part) { return part[0] == '.'; });
}

bool is_data(const fs::path& file) {
  return !is_metadata(file) &&
         (data::is_named_as_records(file) || data::data_extension_of(file) == ".txt");
}

std::string list_some(const auto& names) {
  constexpr size_t kMaxNames = 12;
  const size_t shown = std::min(names.size(), kMaxNames);
  return fmt::format("{}{}", fmt::join(names.begin(), std::next(names.begin(), shown), ", "),
                     shown < names.size() ? fmt::format(" and {} more", names.size() - shown) : "");
}

/// What a file's path says of it.
struct Place {
  std::optional<data::Split> split;
  /// A glob for the files of one split that are read together: those of a subset, in one format.
  std::string group;
};

Place place_of(const fs::path& file) {
  const std::string name = file.filename();
  const std::string extension = data::data_extension_of(file);
  const std::string ending =
      "*" + (name.find(extension) == std::string::npos ? file.extension().string()
                                                       : name.substr(name.rfind(extension)));
  fs::path folder;
  for (const fs::path& part : file.parent_path()) {
    folder /= part;
    if (const auto split = data::split_named_in(part.native()))
      return {split, folder / "**" / ending};
  }
  // A shard begins with the whole name of its split, and train_sft is not train_gen.
  constexpr auto kShard = "*-[0-9][0-9][0-9][0-9][0-9]-of-[0-9][0-9][0-9][0-9][0-9]*";
  const std::string prefix = matches(kShard, name) ? name.substr(0, name.rfind("-of-") - 5) : "";
  const std::optional<data::Split> split = data::split_named_in(name);
  if (!split || !prefix.empty()) return {split, folder / (prefix + ending)};
  return {split, folder / name.substr(0, name.find_first_of("0123456789.")) += ending};
}

std::vector<std::string> files_of_split(Parts files, data::Split split) {
  std::map<std::optional<data::Split>, std::map<std::string, std::vector<std::string>>> splits;
  std::set<std::string> all_groups;
  for (const std::string& file : files) {
    if (!is_data(file)) continue;
    const Place place = place_of(file);
    splits[place.split][place.group].push_back(file);
    all_groups.insert(place.group);
  }
  if (splits.empty())
    reject("it has no Parquet, Arrow, JSON, CSV or text file; its files are {}", list_some(files));
  const bool is_unsplit = splits.size() == 1 && splits.contains(std::nullopt);
  const auto& groups =
      split == data::Split::Train && is_unsplit ? splits[std::nullopt] : splits[split];
  if (groups.size() == 1) return groups.begin()->second;
  if (groups.empty()) {
    reject("it has no {} split; {}add a slash and one of {}", data::name_of(split),
           split == data::Split::Train ? "" : "set data.val_fraction instead, or ",
           list_some(all_groups));
  }
  reject(
      "its {} split is there in several subsets or formats; add a slash and a glob, such as one "
      "of {}",
      data::name_of(split), list_some(std::views::keys(groups)));
}

/// Takes the revision from the front of `rest`. The hub's own refs have slashes in them.
std::string take_revision(std::string_view& rest) {
  size_t end = rest.find('/');
  if (rest.starts_with("refs/convert/") || rest.starts_with("refs/pr/"))
    end = rest.find('/', rest.find('/', end + 1) + 1);
  std::string revision(rest.substr(0, end));
  rest.remove_prefix(revision.size());
  for (size_t at = 0; (at = revision.find("%2F", at)) != std::string::npos;)
    revision.replace(at, 3, "/");
  return revision == "~parquet" ? "refs/convert/parquet" : revision;
}

}  // namespace

DatasetName DatasetName::parse(std::string_view text) {
  constexpr std::string_view kPrefix = "hf://datasets/";
  std::string_view rest = text.starts_with(kPrefix) ? text.substr(kPrefix.size()) : "";
  const size_t slash = rest.find('/');
  std::string id(rest.substr(0, rest.find_first_of("/@", slash + 1)));
  rest.remove_prefix(id.size());
  if (rest.starts_with('@')) {
    rest.remove_prefix(1);
    id += "@" + take_revision(rest);
  }
  const std::optional<HubId> parsed = HubId::parse(id);
  if (!parsed || parsed->repository.find('/') == std::string::npos)
    reject("a dataset on the hub is written hf://datasets/OWNER/NAME[@REVISION][/GLOB]");
  return {*parsed, std::string(rest.substr(rest.empty() ? 0 : 1))};
}

std::vector<std::string> DatasetName::select(Parts files, data::Split split) const {
  if (glob.empty()) return files_of_split(files, split);
  if (std::ranges::count(files, glob) > 0) return {glob};
  const std::vector<std::string> named = parts_of(glob);
  const std::vector<std::string> below = parts_of(fs::path(glob) / "**");
  std::vector<std::string> chosen;
  for (const std::string& file : files) {
    const std::vector<std::string> parts = parts_of(file);
    if ((matches(named, parts) && !is_metadata(file)) || (matches(below, parts) && is_data(file)))
      chosen.push_back(file);
  }
  if (chosen.empty()) reject("no data file matches {}; its files are {}", glob, list_some(files));
  return chosen;
}

}  // namespace trainer::hub
