#pragma once

// Running the loaded model: a training step, an evaluation, generation.

#include "framework/engine/batches.h"
#include "framework/engine/job.h"

namespace trainer::engine {

Batching batching_of(const Job& job, const data::Dataset& dataset);

struct StepResult {
  double loss, grad_norm;
};

/// Takes the step after job.cursor, and advances it. The host waits for the device once.
StepResult train_step(Job& job, double lr);

struct Evaluation {
  double loss;
  int64_t tokens;
};

/// Over the whole validation split.
Evaluation evaluate(Job& job);

void generate(Job& job);

}  // namespace trainer::engine
