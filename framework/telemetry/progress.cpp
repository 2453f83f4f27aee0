#include "framework/telemetry/progress.h"

#include "framework/base/log.h"

namespace trainer::telemetry {

void ProgressLog::on_step_end(const StepMetrics& metrics) {
  const double seconds = metrics.step_time_s;
  if (logging::is_debugging())
    logging::debug(fmt::format("step {} took {:.3f} s", metrics.step, seconds));
  step_seconds_ = step_seconds_ == 0 ? seconds : 0.9 * step_seconds_ + 0.1 * seconds;
  console_.progress(
      {metrics.step, total_steps_, metrics.loss, metrics.tokens_per_s * seconds / step_seconds_,
       static_cast<double>(last_step_ - metrics.step) * step_seconds_},
      metrics.step == last_step_);
}

void ProgressLog::on_validation(int64_t step, const Evaluation& result) {
  std::string line = fmt::format("validation loss {:.4f}", result.loss);
  for (const Score& score : result.scores)
    line += fmt::format(", {} {:.4g}", score.name, score.value);
  console_.info("step {}: {}", step, line);
}

}  // namespace trainer::telemetry
