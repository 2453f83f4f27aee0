#include "framework/ops/load_balancing.h"

namespace trainer::ops {
namespace {

/// All tensor-parallel ranks route the same tokens, so one speaks for them.
bool is_first(const kernels::Collective* group) { return !group || group->rank() == 0; }

}  // namespace

void begin_router_sums(Context& context) {
  Routers& routers = context.routers;
  routers.is_summing = routers.experts > 0 && context.loss_sum;
  routers.sums = {};
  if (routers.is_summing)
    routers.sums = context.device.zeros(DType::F64, {context.bounds.most, 2 * routers.experts});
}

void end_router_sums(Context& context, bool is_last_stage) {
  Routers& routers = context.routers;
  // Activation checkpointing repeats forward passes, which must add nothing.
  if (!std::exchange(routers.is_summing, false) || !is_last_stage) return;
  kernels::Collective* group = context.context_parallel();
  if (group) context.device.all_reduce(*group, routers.sums, kernels::Reduction::Sum);
  if (!is_first(group) || !is_first(context.ranks.group)) return;
  context.device.launch(kernels::BalanceLoss{routers.sums.data<double>(),
                                             context.bounds.samples.count, routers.experts,
                                             routers.top_k, context.sum_of(kAuxLoss)});
}

void add_router_sums(Context& context, const kernels::Routing& routing, int64_t layer) {
  const Routers& routers = context.routers;
  if (!routers.is_summing) return;
  const bool counts_load = routers.load && is_first(context.ranks.group);
  context.device.launch(
      kernels::RouterSums{routing, context.bounds.samples, routers.sums.data<double>(),
                          counts_load ? routers.load.rows(layer, 1).data<double>() : nullptr});
}

void add_balance_gradient(const Context& context, kernels::RouteBackward& call) {
  const Routers& routers = context.routers;
  if (routers.balance_scale == 0 || !is_first(context.ranks.group)) return;
  call.samples = context.bounds.samples;
  call.sums = routers.sums.data<double>();
  call.balance_scale = routers.balance_scale;
}

}  // namespace trainer::ops
