#pragma once

#include "framework/engine/build.h"
#include "framework/telemetry/callback.h"

namespace trainer::engine {

/// Over the whole validation split. Empty if a stop request interrupted it.
std::optional<telemetry::Evaluation> evaluate(const Runtime& runtime, const Resolved& spec,
                                              ShardedModel& model);

/// Waits for the device, and widens a tensor of it to floats on the host.
std::vector<float> read_floats(Device& device, const Tensor& tensor);

}  // namespace trainer::engine
