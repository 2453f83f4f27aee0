#pragma once

#include "framework/planner/simulate.h"

namespace trainer::planner {

/// What a job's automatic settings have come to, which is the same on all ranks.
struct Choices {
  engine::TrainOptions train;
  kernels::AttentionChoice attention;
};

/// Before a training job loads. Each rank tests its GPU and plans itself: the peaks go to the log,
/// and the device's pool learns how much to reserve. Throws if a rank would exceed memory.limit.
/// Collective.
Choices preflight(Subject job);

/// Before a job that only runs the model loads: throws if the weights alone would not fit.
void preflight_weights(const Subject& job);

}  // namespace trainer::planner
