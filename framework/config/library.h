#pragma once

#include <filesystem>
#include <map>
#include <optional>

#include "framework/config/node.h"

namespace trainer::config {

struct ConfigFile {
  std::filesystem::path path;
  std::optional<std::string> package;  ///< From a `# @package` comment at the top.
  Node::List defaults;
  Node body;
};

/// Folders in which configs and groups are looked up; the first that has a name wins.
class SearchPath {
 public:
  explicit SearchPath(std::vector<std::filesystem::path> folders);

  const std::vector<std::filesystem::path>& folders() const { return folders_; }
  /// Every file that "group/name" could mean, the best first. The extension is optional.
  std::vector<std::filesystem::path> find(const std::string& name) const;
  bool has_group(const std::string& group) const;
  /// Sorted. The group "" holds the primary configs.
  std::vector<std::string> options(const std::string& group) const;
  /// The top-level groups that have options.
  std::vector<std::string> groups() const;

 private:
  std::vector<std::filesystem::path> folders_;
};

/// Reads each file once, however many jobs use it.
class FileCache {
 public:
  const ConfigFile& load(const std::filesystem::path& path);

 private:
  std::map<std::filesystem::path, ConfigFile> files_;
};

/// Without `.yaml` or `.yml`.
std::string config_name(const std::string& file_name);

}  // namespace trainer::config
