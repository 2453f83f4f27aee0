#pragma once

// From the simulated time of each pipeline stage to that of a step.

#include <span>

#include "framework/planner/simulate.h"

namespace trainer::planner {

/// Of one stage in one step, if it never had to wait for another stage.
struct StageTime {
  double seconds;
  double micro_batch_seconds;  ///< Of one forward and one backward pass through all its chunks.
  int64_t micro_batches;
};

/// Of `rank`, which was simulated under `train`.
StageTime time_of(const Subject& job, const engine::TrainOptions& train, const Simulation& rank);

/// Takes every stage's time.
double step_seconds(const engine::Settings& settings, std::span<const StageTime> stages);

struct Estimate {
  double step_seconds;
  double tokens_per_s;
  double mfu;                    ///< 0 if the device's peak is not known.
  kernels::meta::Tally slowest;  ///< The slowest stage's step, which lacks only the bubble.
};

Estimate estimate(const Subject& job, const engine::Settings& settings,
                  std::span<const Simulation> stages);

}  // namespace trainer::planner
