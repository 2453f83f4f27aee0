#pragma once

#include <functional>

#include <nlohmann/json_fwd.hpp>

#include "framework/checkpoint/retention.h"
#include "framework/recipe/scorer.h"
#include "framework/telemetry/callback.h"
#include "framework/telemetry/event_file.h"
#include "framework/telemetry/history.h"

namespace trainer::telemetry {

/// metrics.jsonl, and what is made from it: the event file beside it, the history, and the losses
/// by which retention ranks checkpoints. A failed write is held back, as only one rank meets it.
class MetricsLog {
 public:
  /// Drops the lines after `step`: a run that died wrote them, and they are about to be repeated.
  /// Adds those of `unlogged` that it lacks.
  MetricsLog(const std::filesystem::path& path, int64_t step, const std::string& unlogged,
             checkpoint::Retention& retention);

  void add(const StepMetrics& metrics);
  void add_validation(int64_t step, double loss, int64_t tokens, std::span<const Score> scores);
  void sync();
  const History& history() const { return history_; }

  /// Null unless a write has failed.
  std::exception_ptr failure() const { return failure_; }
  /// The lines that are not in the file for that reason.
  const std::string& unlogged() const { return unlogged_; }

 private:
  void append(const nlohmann::ordered_json& record);
  void derive_from(const nlohmann::ordered_json& record);
  void attempt(const std::function<void()>& write);

  checkpoint::Retention& retention_;
  std::exception_ptr failure_;
  std::string unlogged_;
  OutputFile file_;
  EventFile events_;
  History history_;
  double wall_time_ = wall_time_now();  // of the last record that had one
};

/// A field's name in TensorBoard and MLflow, as in train/loss and val/loss.
std::string tag_of(const std::string& field);

/// Of a log's whole lines. Empty if there is no such file.
History read_history(const std::filesystem::path& path);

/// Whether the log has anything after the lines of `step`.
bool logs_beyond(const std::filesystem::path& path, int64_t step);

/// Whether the log has the loss of `step`, but no validation after it.
bool lacks_validation(const std::filesystem::path& path, int64_t step);

}  // namespace trainer::telemetry
