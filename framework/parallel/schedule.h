#pragma once

// Passing micro-batches through the stages of a pipeline, of which there may be only one.

#include "framework/parallel/fsdp.h"

namespace trainer::parallel {

struct MicroBatch {
  nn::Batch tensors;
  int64_t first_sample = 0;  ///< Its place in the global batch, unless it is packed.
  ops::Packing packing;
  ops::SampleRows bounds;
};

/// Forward and backward over `count` micro-batches, in the 1F1B order: stage s of S never holds the
/// activations of more than S - s. Each parameter's grad() is then the sum over all of them and all
/// ranks.
void accumulate(Fsdp& stage, const ops::Context& context, int64_t count,
                const std::function<MicroBatch(int64_t)>& micro_batch);

/// Forward only. The last stage returns what the last unit does, and the others nothing.
Variable infer(Fsdp& stage, ops::Context& context, const nn::Batch& batch);

}  // namespace trainer::parallel
