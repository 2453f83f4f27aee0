#pragma once

#include "framework/engine/build.h"
#include "framework/telemetry/callback.h"

namespace trainer::engine {

/// Over the whole validation split. Empty if a stop request interrupted it.
std::optional<telemetry::Evaluation> evaluate(const Runtime& runtime, const Resolved& spec,
                                              ShardedModel& model);

/// Gives the objective's reference, if it has one, the samples of the job's splits that it lacks.
/// That takes the weights of `step` 0. False if `must_stop`, which is collective, interrupted it.
bool complete_reference(const Runtime& runtime, const Resolved& spec, ShardedModel& model,
                        int64_t step, const std::function<bool()>& must_stop);

/// Waits for the device, and widens a tensor of it to floats on the host.
std::vector<float> read_floats(Device& device, const Tensor& tensor);

}  // namespace trainer::engine
