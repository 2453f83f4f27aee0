#pragma once

#include <nlohmann/json_fwd.hpp>

#include "framework/engine/curve.h"
#include "framework/engine/event_file.h"
#include "framework/engine/scorer.h"

namespace trainer::engine {

struct StepMetrics {
  int64_t step;
  double loss, grad_norm, lr, step_time_s, tokens_per_s;
  int64_t samples;      ///< Since the run began.
  double tflops_per_s;  ///< Of one rank.
  double utilization;   ///< Of its device's peak; 0 if that is not known.
};

/// The whole run so far, earlier jobs included.
struct History {
  Curve loss, val_loss, grad_norm, lr, tokens_per_s;
  double seconds_in_steps = 0;
};

/// metrics.jsonl, and what is made from it: the event file beside it, and the history.
class MetricsLog {
 public:
  /// Drops the lines after `step`: a run that died wrote them, and they are about to be repeated.
  MetricsLog(const std::filesystem::path& path, int64_t step);

  void add(const StepMetrics& metrics);
  void add_validation(int64_t step, double loss, int64_t tokens, std::span<const Score> scores);
  void sync() { file_.sync(); }
  const History& history() const { return history_; }

 private:
  void append(const nlohmann::ordered_json& record);
  void derive_from(const nlohmann::ordered_json& record);

  weights::OutputFile file_;
  EventFile events_;
  History history_;
  double wall_time_ = wall_time_now();  // of the last record that had one
};

/// Whether the log has the loss of `step`, but no validation after it.
bool lacks_validation(const std::filesystem::path& path, int64_t step);

}  // namespace trainer::engine
