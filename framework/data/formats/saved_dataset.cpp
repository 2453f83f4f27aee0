#include "framework/data/formats/saved_dataset.h"

#include <fstream>

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include "framework/base/error.h"
#include "framework/data/formats/split_names.h"

namespace trainer::data {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

bool has(const fs::path& folder, const char* name) {
  std::error_code unknown;
  return fs::is_regular_file(folder / name, unknown);
}

/// The folder may also hold the cache files of later calls to `map`, so only the list counts.
std::vector<fs::path> listed_files(const fs::path& folder) {
  const Json state = Json::parse(std::ifstream(folder / "state.json"));
  std::vector<fs::path> files;
  for (const Json& file : state.at("_data_files"))
    files.push_back(folder / file.at("filename").get<std::string>());
  return files;
}

fs::path folder_of_split(std::string_view key, const fs::path& folder) {
  const auto names = Json::parse(std::ifstream(folder / "dataset_dict.json"))
                         .at("splits")
                         .get<std::vector<std::string>>();
  std::vector<std::string> matches;
  for (const std::string& name : names) {
    if (name == name_of(split_for(key))) return folder / name;
    if (split_named_in(name) == split_for(key)) matches.push_back(name);
  }
  if (matches.size() == 1) return folder / matches[0];
  reject("{}: {} has no one {} split. Name the folder of one of its splits: {}.", key,
         folder.string(), name_of(split_for(key)), fmt::join(names, ", "));
}

}  // namespace

std::optional<std::vector<fs::path>> files_of_saved_dataset(std::string_view key,
                                                            const fs::path& folder) {
  try {
    if (has(folder, "dataset_dict.json")) return listed_files(folder_of_split(key, folder));
    if (has(folder, "state.json") && has(folder, "dataset_info.json")) return listed_files(folder);
    return std::nullopt;
  } catch (const Json::exception&) {
    reject(
        "{}: a state.json or dataset_dict.json in {} is missing or corrupt. Save the dataset "
        "again, or name its .arrow files with a glob.",
        key, folder.string());
  }
}

}  // namespace trainer::data
