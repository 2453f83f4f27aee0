#pragma once

// The one place that decides what a folder is, and which run a command means. Nothing here
// communicates or writes.

#include <filesystem>
#include <optional>

#include "framework/config/node.h"

namespace trainer::runs {

constexpr const char* kRecordName = "run.json";
constexpr const char* kConfigName = "config.yaml";
constexpr const char* kMetricsName = "metrics.jsonl";
constexpr const char* kCheckpointsName = "checkpoints";
constexpr const char* kLogsName = "logs";
constexpr const char* kLockName = ".lock";

/// run.json: who a run is, and how far it has come.
struct RunRecord {
  std::string id;

  // Of the command that started it.
  /// A hash that is the same however long each job may run and where it stops. Empty if the record
  /// is a reconstruction.
  std::string settings;
  std::string experiment;  ///< The same hash, less where the data lies and how the job is laid out.
  std::string pretrained;  ///< model.pretrained, as it was typed.
  std::string arguments;
  std::string named_by;  ///< The config file that set run.dir, if one did.

  int64_t restart = 0;      ///< Slurm's count of requeues, when a command last came to this run.
  std::string config_hash;  ///< Of config.yaml as it was last written.
  int64_t saved_step = 0;
  double save_seconds = 0;
  bool finished = false;

  std::string encode() const;
};

/// Whether a job has begun to train in this folder.
bool is_run(const std::filesystem::path& folder);

/// Of a run. Without a valid run.json, it is as much as the newest checkpoint tells.
RunRecord record_of(const std::filesystem::path& folder);

/// A file that training would overwrite, in a folder that is no run.
std::optional<std::filesystem::path> file_in_the_way(const std::filesystem::path& folder);

/// Rejects a folder whose plan.json is not one that mode=plan wrote.
void check_holds_no_other_plan(const std::filesystem::path& folder);

/// A key's value as it was typed; empty if it has none.
std::string text_at(const config::Node& config, std::string_view key);
/// In lower case, and "train" if the config names none.
std::string mode_of(const config::Node& config);

std::string text_hash(std::string_view text);
/// Whether a key decides what a run computes, beyond its rounding.
bool changes_results(std::string_view key);

/// What the record of a run that this command began would say of it.
RunRecord record_of_command(const config::Node& config, const std::vector<std::string>& command);

/// Corrects a run.dir that a run's config.yaml stored: a run that was moved or copied continues
/// where it now is, and a copy of the file alone starts a new run. Under Slurm, it also finds the
/// run that an export without run.dir means. Returns a line for the log, if there is anything to
/// say.
std::string settle_run_dir(config::Node& config);

/// As in outputs/slurm-12, or outputs/torchrun-HASH under a torchrun that may restart its workers;
/// otherwise empty. The job's later commands add -2, -3 and so on.
std::filesystem::path scheduler_folder();
/// The run that the command with the record `ours` began earlier in this Slurm job, or empty.
std::filesystem::path find_restarted_run(const RunRecord& ours,
                                         const std::vector<std::string>& command);

}  // namespace trainer::runs
