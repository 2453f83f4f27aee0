#pragma once

// The auxiliary loss of a mixture of experts. As in Transformers it pools the tokens of all layers,
// so its gradient is known only at the end of a forward pass. Here it is taken for each sample
// alone, and so depends on neither the layout nor the packing.

#include "framework/ops/context.h"

namespace trainer::ops {

constexpr const char* kAuxLoss = "aux_loss";

/// Before a stage's forward pass: makes routers.sums, if the model has routers and a loss.
void begin_router_sums(Context& context);
/// After it. The last stage completes the sums, and adds the loss to its term.
void end_router_sums(Context& context, bool is_last_stage);

// For each layer, in its forward and backward pass.
void add_router_sums(Context& context, const kernels::Routing& routing, int64_t layer);
void add_balance_gradient(const Context& context, kernels::RouteBackward& call);

}  // namespace trainer::ops
