#pragma once

#include "framework/engine/build.h"

namespace trainer::engine {

struct Loaded {
  int64_t bytes_read = 0;
  Lineage lineage;  ///< The job's, with what the load has added.
};

/// Gives the model its storage and its values, and then makes its derived buffers. Collective.
Loaded load(const Runtime& runtime, const Origin& origin, const Resolved& spec,
            ShardedModel& model);

}  // namespace trainer::engine
