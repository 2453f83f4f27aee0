#pragma once

// What the weights that a job starts from mean for its transforms.

#include "framework/pretrained/pretrained.h"
#include "framework/transforms/transforms.h"

namespace trainer {

struct StartingWeights {
  Pretrained* pretrained;
  const std::string& config_json;
  bool must_fetch;  ///< Whether the job will load the pretrained weights, and so may download them.
  std::optional<transforms::Saved> checkpoint;
  bool resuming;
  DType compute_dtype;
};

/// Gives `options` the types of those weights and, if the job starts from an adapter, the keys that
/// `config` leaves out. Collective. The architecture's options must be settled.
void settle_transforms_by_weights(const comm::World& world, Console& console,
                                  const config::Node& config, const StartingWeights& start,
                                  const Architecture& architecture, transforms::Options& options);

}  // namespace trainer
