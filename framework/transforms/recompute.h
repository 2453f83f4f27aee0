#pragma once

#include "framework/nn/module.h"
#include "framework/transforms/options.h"

namespace trainer::transforms {

/// The units but the first and the last.
int64_t count_blocks(const nn::Model& model);

/// Full makes a block keep only its input, and run again in the backward pass. The second run
/// repeats the first bit for bit: dropout is a function, and FP8 scales hold still within a step.
///
/// Selective makes linear layers drop the inputs that one pass over memory can make again, such as
/// the outputs of norms and activations. No matmul and no attention runs twice.
///
/// It only sets how units are run, so it may come at any time before the first pass.
void checkpoint_activations(nn::Model& model, const RecomputePolicy& policy);

}  // namespace trainer::transforms
