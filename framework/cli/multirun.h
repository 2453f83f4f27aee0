#pragma once

#include <functional>

#include "framework/cli/arguments.h"
#include "framework/config/sweep.h"

namespace trainer::cli {

/// The jobs of `--multirun`, each with a folder of its own.
class Sweep {
 public:
  /// Gives the resolved config of a job's overrides, or throws.
  using Check = std::function<config::Node(const std::vector<config::Override>&)>;

  /// Checks every job, and throws one InputError for all that fail.
  Sweep(std::vector<config::Job> jobs, const Check& check);

  const std::vector<config::Override>& job(size_t index) const { return jobs_[index].overrides; }
  /// Runs each job as a child process, prints the table and returns the exit code.
  int run(const Arguments& arguments) const;

 private:
  void assign_folders(const std::vector<config::Node>& configs);
  void send_to(size_t index, const std::filesystem::path& folder);
  std::string table(const std::vector<int>& exit_codes) const;

  std::vector<config::Job> jobs_;
  std::vector<std::filesystem::path> folders_;  ///< Empty if the jobs only read one run.
  std::string root_;                            ///< Empty if the user named each job's folder.
};

}  // namespace trainer::cli
