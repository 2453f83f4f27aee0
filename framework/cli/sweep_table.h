#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "framework/base/stopwatch.h"
#include "framework/config/sweep.h"
#include "framework/telemetry/sweep_results.h"

namespace trainer::cli {

/// A sweep's results as its jobs end: for the terminal, and as sweep.csv and sweep.html.
class SweepTable {
 public:
  /// `folders` has an empty path for a job without one. With an empty `home`, nothing is stored.
  SweepTable(const std::vector<config::Job>& jobs, std::vector<std::filesystem::path> folders,
             std::filesystem::path home, std::string command);

  void begin(size_t job);
  void end(size_t job, int exit_code);
  /// Stores the files, prints the table, and names the best job.
  void conclude();

 private:
  void read_metrics(size_t job);
  /// A failure is only a warning.
  bool store();
  std::string text() const;

  telemetry::SweepResults results_;
  std::vector<std::filesystem::path> folders_;
  std::filesystem::path home_;
  std::string command_;
  uintmax_t log_bytes_ = 0;  // of the running job's log, before it began
  Stopwatch since_stored_;
  double seconds_to_store_ = 0;
  bool has_warned_ = false;
};

}  // namespace trainer::cli
