#pragma once

#include "framework/engine/build.h"

namespace trainer::engine {

struct Loaded {
  int64_t bytes_read = 0;
  bool merged_adapter = false;  ///< One that lay beside the pretrained weights.
};

/// Gives the model its storage and its values, and then makes its derived buffers. Collective.
Loaded load(const Runtime& runtime, const Origin& origin, const Resolved& spec,
            ShardedModel& model);

}  // namespace trainer::engine
