#include "framework/hub/snapshot.h"

#include <algorithm>
#include <fstream>

#include <nlohmann/json.hpp>

#include "framework/io/output_file.h"

namespace trainer::hub {
namespace {

namespace fs = std::filesystem;

/// Hugging Face's clients trust .no_exist, so only what is certain goes there.
fs::path mark_of(const HubSnapshot& snapshot, const std::string& name,
                 HubSnapshot::Absence absence) {
  const char* marks = absence == HubSnapshot::Absence::Certain ? ".no_exist" : ".not_found";
  return snapshot.repository / marks / snapshot.commit / name;
}

/// huggingface_hub keeps its lists in "trees", with details of each file that ours lack.
constexpr const char* kOurLists = ".listings";

bool is_unlisted(const HubSnapshot& snapshot, const std::string& name) {
  const auto files = snapshot.listed_files();
  return files && std::ranges::none_of(*files, [&](const std::string& file) {
           return file == name || file.starts_with(name + "/");
         });
}

}  // namespace

void HubSnapshot::add(const std::string& name, const fs::path& blob, bool blob_is_new) const {
  const fs::path file = (folder() / name).lexically_normal();
  fs::create_directories(file.parent_path());
  fs::remove(file);  // it may be a link that dangles
  std::error_code no_symlinks;
  fs::create_symlink(blob.lexically_normal().lexically_relative(file.parent_path()), file,
                     no_symlinks);
  if (!no_symlinks) return;
  fs::path moved = blob;
  if (!blob_is_new) fs::copy_file(blob, moved += ".copy", fs::copy_options::overwrite_existing);
  fs::rename(moved, file);
}

std::optional<std::vector<std::string>> HubSnapshot::listed_files() const {
  for (const char* lists : {"trees", kOurLists}) {
    const auto listing = nlohmann::json::parse(
        std::ifstream(repository / lists / (commit + ".json")), nullptr, false);
    const auto files = listing.find("files");
    if (files == listing.end() || !files->is_object()) continue;
    std::vector<std::string> names;
    for (const auto& file : files->items()) names.push_back(file.key());
    return names;
  }
  return std::nullopt;
}

void HubSnapshot::keep_list(const std::vector<std::string>& names) const {
  nlohmann::json listing{{"files", nlohmann::json::object()}};
  for (const std::string& name : names) listing["files"][name] = nullptr;
  fs::create_directories(repository / kOurLists);
  replace_file(repository / kOurLists / (commit + ".json"), listing.dump());
}

void HubSnapshot::mark_absent(const std::string& name, Absence absence) const {
  const fs::path mark = mark_of(*this, name, absence);
  std::error_code ignored;
  fs::create_directories(mark.parent_path(), ignored);
  const std::ofstream touched(mark);
}

bool HubSnapshot::is_absent(const std::string& name, Absence absence) const {
  std::error_code unknown;
  return fs::is_regular_file(mark_of(*this, name, Absence::Certain), unknown) ||
         fs::is_regular_file(mark_of(*this, name, absence), unknown) || is_unlisted(*this, name);
}

}  // namespace trainer::hub
