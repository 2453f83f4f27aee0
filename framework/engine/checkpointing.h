#pragma once

#include "framework/checkpoint/retention.h"
#include "framework/checkpoint/view.h"
#include "framework/checkpoint/writer.h"
#include "framework/engine/build.h"

namespace trainer::engine {

/// Training stood still for `stall_seconds` when the save began, and for `wait_seconds` when it
/// could not go on until the save had ended.
struct SaveTimes {
  int64_t step;
  double stall_seconds, wait_seconds, seconds;
};

/// For a slow disk. Ranks write side by side, up to what the file system takes from all of them.
double guess_save_seconds(int64_t own_bytes, int64_t total_bytes);

/// A training job's saves and their retention. Calls are collective unless they are const.
class Checkpointing {
 public:
  /// `run` is from describe_run. `cursor` is the job's own, which moves on.
  Checkpointing(const Runtime& runtime, const CheckpointOptions& options, const ShardedModel& model,
                Scalars run, const Cursor& cursor, bool resuming);

  /// Before the first step: takes a save's memory, and throws unless the disk can hold the saves up
  /// to `last_step`.
  void prepare(int64_t last_step);

  /// Begins to save the job's present step, unless that is saved or checkpoints are disabled.
  /// `unlogged` is the lines that metrics.jsonl did not take.
  void save(const std::string& unlogged);
  /// Waits for the save in flight, if any, and throws its failure.
  void finish();
  /// The state has changed though the step has not, so the next `save` must not skip it.
  void mark_unsaved() { saved_step_ = -1; }
  /// After a failure: saves the present step, in a new folder if the run's is lost.
  void rescue(const std::string& unlogged);
  /// Waits for the views that were too large to be written with their checkpoints.
  void finish_views();

  bool is_scheduled(int64_t step) const;
  bool is_overdue() const;
  /// Whether `finish` would not have to wait for this rank.
  bool has_ended() const { return writer_.ready(); }
  /// How long a save takes: as last measured in this run, or else a guess.
  double expected_seconds() const { return expected_seconds_; }

  const std::vector<SaveTimes>& times() const { return times_; }
  /// Of use on rank 0, which must tell it the losses.
  checkpoint::Retention& retention() { return retention_; }

 private:
  /// `bytes` for each save, and `once` for them all.
  void check_space(int64_t bytes, int64_t once, int64_t last_step) const;
  void log_removals(const std::vector<checkpoint::Removal>& removals);

  const Runtime& runtime_;
  const ShardedModel& model_;
  Scalars run_;
  const Cursor& cursor_;
  const CheckpointOptions& options_;
  checkpoint::Writer writer_;
  checkpoint::Retention retention_;
  checkpoint::ViewBuilder views_;
  int64_t saved_step_;
  bool resumes_own_ = false;
  std::optional<int64_t> step_in_flight_;
  Stopwatch since_save_;
  double expected_seconds_ = 0;
  std::vector<SaveTimes> times_;
};

}  // namespace trainer::engine
