#pragma once

#include "framework/planner/simulate.h"

namespace trainer::planner {

/// Before a training job loads. Each rank plans itself: the peaks go to the log, and the device's
/// pool learns how much to reserve. Throws if a rank would exceed memory.limit. Returns the job's
/// options with what train.recompute=auto has chosen, which is the same on all ranks. Collective.
engine::TrainOptions preflight(const Subject& job);

/// Before a job that only runs the model loads: throws if the weights alone would not fit.
void preflight_weights(const Subject& job);

}  // namespace trainer::planner
