#pragma once

#include <cstdint>
#include <vector>

#include "framework/recipe/scorer.h"
namespace trainer::telemetry {

struct History;

struct StepMetrics {
  int64_t step;
  double loss, grad_norm, lr, step_time_s, tokens_per_s;
  int64_t samples;      ///< Since the run began.
  double tflops_per_s;  ///< Of one rank.
  double mfu;           ///< 0 if the device's peak is not known.
  int64_t tokens, target_tokens;
  double epoch;
  std::vector<Score> loss_terms;  ///< The objective's and the model's, beside `loss`.
};

struct Evaluation {
  double loss;
  int64_t tokens;
  std::vector<Score> scores;  ///< The task's, and then the loss terms.
};

struct Status {
  enum class State : uint8_t { Running, Finished, Stopped, Diverged, Failed };

  State state;
  int64_t step;
  const History& history;  ///< Empty except on rank 0.
};

/// Watches training. Every rank's callbacks get the same calls, with the same values but for times.
class Callback {
 public:
  virtual ~Callback() = default;

  virtual void on_step_begin(int64_t /*step*/) {}
  /// Only for a step that was applied.
  virtual void on_step_end(const StepMetrics& /*metrics*/) {}
  virtual void on_validation(int64_t /*step*/, const Evaluation& /*result*/) {}
  /// Before each periodic save, and once more when the job ends.
  virtual void on_status(const Status& /*status*/) {}
};

}  // namespace trainer::telemetry
