#include "framework/data/file_list.h"

#include <algorithm>
#include <memory>

#include <glob.h>

#include "framework/config/error.h"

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

/// Hidden files, and what editors and Windows leave in a folder.
bool is_clutter(std::string_view name) {
  return name.starts_with('.') || name.ends_with('~') || name == "desktop.ini" ||
         name == "Thumbs.db";
}

void collect(const fs::path& path, std::vector<fs::path>& files) {
  if (!fs::is_directory(path)) {
    files.push_back(path);
    return;
  }
  for (const fs::path& child : fs::directory_iterator(path)) {
    if (!is_clutter(child.filename().native())) collect(child, files);
  }
}

}  // namespace

std::vector<fs::path> list_files(std::string_view key, std::span<const fs::path> entries) {
  std::vector<fs::path> files;
  for (const fs::path& entry : entries) {
    const size_t before = files.size();
    try {
      for (const fs::path& match : matches_of(entry)) collect(match, files);
    } catch (const fs::filesystem_error& error) {
      reject("{}: cannot read {}: {}. Check the path and its permissions.", key,
             error.path1().string(), error.code().message());
    }
    if (files.size() == before) {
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

}  // namespace trainer::data
