#pragma once

#include <functional>
#include <map>

#include "framework/cli/arguments.h"
#include "framework/config/sweep.h"

namespace trainer::cli {

/// The jobs of `--multirun`, each with a folder of its own.
class Sweep {
 public:
  /// Gives the resolved config of a job's overrides.
  using Reader = std::function<config::Node(const std::vector<config::Override>&)>;
  struct Readers {
    Reader compose;
    Reader check;  ///< Also throws what is wrong with the job.
  };

  /// Checks every job, and throws one InputError for all that fail. If `only` one job is to run,
  /// the others are neither checked nor given folders.
  Sweep(std::vector<config::Job> jobs, std::optional<int64_t> only, const Readers& readers);

  const std::vector<config::Override>& job(size_t index) const { return jobs_[index].overrides; }
  /// Runs each job as a child process, prints and stores the table, and returns the exit code.
  int run(const Arguments& arguments) const;

 private:
  std::map<size_t, config::Node> check_jobs(size_t first, size_t end, const Reader& check) const;
  void send_to(size_t index, const std::filesystem::path& folder);

  std::vector<config::Job> jobs_;
  std::vector<std::filesystem::path> folders_;  ///< Empty if the jobs only read one run.
  std::string root_;                            ///< Empty if the user named each job's folder.
  std::filesystem::path home_;  ///< Where the table is stored. Empty unless the jobs train.
};

}  // namespace trainer::cli
