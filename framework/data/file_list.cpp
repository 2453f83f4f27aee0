#include "framework/data/file_list.h"

#include <algorithm>
#include <memory>
#include <optional>
#include <set>

#include <glob.h>
#include <sys/stat.h>

#include "framework/base/error.h"
#include "framework/data/formats/megatron.h"
#include "framework/data/formats/saved_dataset.h"

namespace trainer::data {
namespace {

namespace fs = std::filesystem;

/// Folders that exist are meant literally: the working folder may have brackets in its name.
std::string glob_pattern(const fs::path& entry) {
  fs::path literal = entry;
  while (literal.has_relative_path() && !fs::exists(literal)) literal = literal.parent_path();

  std::string pattern;
  for (const char letter : literal.native()) {
    if (std::string_view("*?[\\").find(letter) != std::string_view::npos) pattern += '\\';
    pattern += letter;
  }
  return pattern + entry.native().substr(literal.native().size());
}

std::vector<fs::path> matches_of(const fs::path& entry) {
  glob_t found{};
  const std::unique_ptr<glob_t, void (*)(glob_t*)> release(&found, globfree);
  if (glob(glob_pattern(entry).c_str(), GLOB_NOSORT, nullptr, &found) != 0) return {};
  return {found.gl_pathv, found.gl_pathv + found.gl_pathc};
}

/// Hidden files, and what editors, Windows and Spark leave in a folder.
bool is_clutter(std::string_view name) {
  return name.starts_with('.') || name.ends_with('~') || name == "desktop.ini" ||
         name == "Thumbs.db" || name == "_SUCCESS";
}

void collect(std::string_view key, const fs::path& path, std::vector<fs::path>& files) {
  if (!fs::is_directory(path)) {
    files.push_back(path);
    return;
  }
  if (const auto saved = files_of_saved_dataset(key, path)) {
    files.insert(files.end(), saved->begin(), saved->end());
    return;
  }
  for (const fs::path& child : fs::directory_iterator(path)) {
    if (!is_clutter(child.filename().native())) collect(key, child, files);
  }
}

/// Empty if it names nothing.
std::vector<fs::path> files_of(std::string_view key, const fs::path& entry,
                               const Options& options) {
  if (is_on_hub(entry)) {
    const auto found = options.hub_files.find({std::string(key), entry.native()});
    return found == options.hub_files.end() ? std::vector<fs::path>() : found->second;
  }
  std::vector<fs::path> files;
  try {
    for (const fs::path& match : matches_of(entry)) collect(key, match, files);
  } catch (const fs::filesystem_error& error) {
    reject("{}: cannot read {}: {}. Check the path and its permissions.", key,
           error.path1().string(), error.code().message());
  }
  return files;
}

/// The same for every link to a file.
using FileId = std::pair<dev_t, ino_t>;

std::optional<FileId> id_of(const fs::path& file) {
  struct stat status {};
  if (stat(file.c_str(), &status) != 0) return std::nullopt;
  return FileId{status.st_dev, status.st_ino};
}

}  // namespace

std::vector<fs::path> list_files(std::string_view key, std::span<const fs::path> entries,
                                 const Options& options) {
  std::vector<fs::path> files;
  for (const fs::path& entry : entries) {
    const std::vector<fs::path> found = files_of(key, entry, options);
    files.insert(files.end(), found.begin(), found.end());
    if (found.empty() && is_on_hub(entry)) {
      reject(
          "{}: this job would have to read {}, but neither a plan nor speech downloads data. Name "
          "local files or, in a plan, set model.vocab_size.",
          key, entry.string());
    }
    if (found.empty()) {
      reject("{}: no file was found at {}. Name a file, a folder that holds files, or a glob.", key,
             entry.string());
    }
  }
  std::ranges::sort(files);
  if (const auto twice = std::ranges::adjacent_find(files); twice != files.end()) {
    reject("{} names {} twice. Name each file once.", key, twice->string());
  }
  return files;
}

std::optional<std::string> leave_out_validation(std::vector<fs::path>& files,
                                                std::span<const fs::path> entries,
                                                const Options& options) {
  std::set<FileId> held_out;
  for (const fs::path& entry : options.val_path) {
    for (const fs::path& file :
         without_megatron_indexes(files_of("data.val_path", entry, options))) {
      if (const std::optional<FileId> id = id_of(file)) held_out.insert(*id);
    }
  }
  if (held_out.empty()) return std::nullopt;
  std::set<std::optional<FileId>> named;
  for (const fs::path& entry : entries) named.insert(id_of(entry));
  std::vector<fs::path> kept;
  std::vector<fs::path> removed;
  std::vector<fs::path> in_both;
  for (const fs::path& file : files) {
    const std::optional<FileId> id = id_of(file);
    const bool validates = id && held_out.contains(*id);
    (validates && !named.contains(id) ? removed : kept).push_back(file);
    if (validates && named.contains(id)) in_both.push_back(file);
  }
  if (kept.empty()) in_both.swap(removed);
  if (!in_both.empty())
    options.work.note("warning: data.path and data.val_path both name " + name_files(in_both) +
                      ", so the validation loss is not of held-out data");
  if (removed.empty()) return std::nullopt;
  files = std::move(kept);
  options.work.note("left out of training, as data.val_path names it: " + name_files(removed));
  return "the validation data of data.val_path was trained on: " + name_files(removed);
}

std::string name_files(std::span<const fs::path> files) {
  return files[0].string() +
         (files.size() > 1 ? fmt::format(" and {} more", files.size() - 1) : "");
}

}  // namespace trainer::data
