#pragma once

// Which folder each job of a sweep gets, whether the sweep runs whole or a job at a time.

#include <functional>
#include <map>

#include "framework/config/sweep.h"

namespace trainer::cli {

/// It asks for the configs of as few jobs as it can, so that one task of a large array starts as
/// fast as one of a small array.
class SweepFolders {
 public:
  using SettingsOf = std::function<config::Node(size_t job)>;

  struct Choice {
    std::filesystem::path folder;  ///< Empty if the job needs none.
    std::string root;              ///< Empty if the user named the job's folder.
    bool is_own = true;            ///< Else the job only reads a run, as its fellows may.
  };

  /// `jobs` must outlive this.
  SweepFolders(const std::vector<config::Job>& jobs, SettingsOf settings_of);

  Choice choose(size_t index);
  /// The sweep's folder if no run.dir gives it one.
  std::string default_root(size_t index);

 private:
  const config::Node& settings(size_t index);
  /// Empty if the job has none.
  std::string run_dir(size_t index);
  bool shares_run_dir(size_t index);
  std::map<size_t, size_t> neighbours(size_t index) const;

  const std::vector<config::Job>& jobs_;
  SettingsOf settings_of_;
  std::vector<std::string> names_;
  std::map<size_t, config::Node> settings_;
  std::map<size_t, std::string> run_dirs_;
  std::string default_root_;
};

}  // namespace trainer::cli
