#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "framework/telemetry/history.h"

namespace trainer::telemetry {

/// What the jobs of a sweep have come to. Any of its text may be a user's.
struct SweepResults {
  struct Job {
    std::vector<std::string> values;  ///< One for each of the swept keys.
    std::string status;
    bool is_done = false;
    std::string error;             ///< Why it failed, if its log says.
    std::filesystem::path folder;  ///< Relative to that of the table and the report.
    History history;

    /// The last one with a metric; -1 if there is none.
    int64_t step() const;
  };

  std::vector<std::string> keys;
  std::vector<Job> jobs;

  /// Whether jobs are ranked by their last validation loss, and not their recent training loss.
  bool ranks_by_validation() const;
  /// Of a job that has a rank.
  double deciding_loss(size_t job) const;
  /// The jobs that are done and have that loss, best first.
  std::vector<size_t> ranking() const;
  /// As in "optim.lr=0.1 seed=2".
  std::string describe(size_t job) const;
};

/// A row for each job, with the losses in full precision.
std::string to_csv(const SweepResults& results);

}  // namespace trainer::telemetry
