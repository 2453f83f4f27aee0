#pragma once

#include "framework/weights/output_file.h"

namespace trainer::engine {

struct StepMetrics {
  int64_t step;
  double loss, grad_norm, lr, step_time_s, tokens_per_s;
  int64_t samples;      ///< Since the run began.
  double tflops_per_s;  ///< Of one rank.
  double utilization;   ///< Of its device's peak; 0 if that is not known.
};

/// metrics.jsonl
class MetricsLog {
 public:
  /// Drops the lines after `step`: a run that died wrote them, and they are about to be repeated.
  MetricsLog(const std::filesystem::path& path, int64_t step);

  void add(const StepMetrics& metrics);
  void add_validation(int64_t step, double loss, int64_t tokens);
  void sync() { file_.sync(); }

 private:
  weights::OutputFile file_;
};

/// Whether the log has the loss of `step`, but no validation after it.
bool lacks_validation(const std::filesystem::path& path, int64_t step);

}  // namespace trainer::engine
