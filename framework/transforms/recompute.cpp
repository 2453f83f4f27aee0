#include "framework/transforms/recompute.h"

#include <algorithm>

namespace trainer::transforms {
namespace {

Variable forward_onto(Tape& tape, nn::Unit& unit, ops::Context& context, const nn::Batch& batch,
                      const Variable& x) {
  Tape* const outer = std::exchange(context.tape, &tape);
  Variable y = unit.forward(context, batch, x);
  context.tape = outer;
  return y;
}

Variable run_twice(nn::Unit& unit, ops::Context& context, const nn::Batch& batch,
                   const Variable& x) {
  if (!context.training() || context.tape->paused) return unit.forward(context, batch, x);
  Tape discarded;
  return context.result(
      forward_onto(discarded, unit, context, batch, x).value,
      [&unit, &context, &batch, x](Tensor grad) {
        const kernels::Flops useful = context.device.flops();
        Tape tape;
        forward_onto(tape, unit, context, batch, x).grad->add(context.device, std::move(grad));
        context.device.flops() = useful;
        tape.backward();
      });
}

Variable run_dropping(nn::Unit& unit, ops::Context& context, const nn::Batch& batch,
                      const Variable& x) {
  if (context.training()) context.tape->recomputes_cheap_values = true;
  Variable y = unit.forward(context, batch, x);
  y.recompute = nullptr;  // in the next unit's backward pass, this one's weights may not be there
  return y;
}

}  // namespace

int64_t count_blocks(const nn::Model& model) {
  return std::max<int64_t>(std::ssize(model.units()) - 2, 0);
}

void checkpoint_activations(nn::Model& model, const RecomputePolicy& policy) {
  if (policy.kind != Recompute::Selective && policy.kind != Recompute::Full) return;
  const int64_t all = count_blocks(model);
  const int64_t twice =
      policy.kind == Recompute::Full ? std::min(policy.blocks.value_or(all), all) : 0;
  if (policy.kind == Recompute::Selective || twice < all) {
    for (nn::Unit* unit : model.units()) unit->set_runner(run_dropping);
  }
  // Even spacing gives each pipeline stage its share. It spares the last block, whose activations
  // the backward pass needs first.
  for (int64_t i = 0; i < twice; ++i) model.units()[1 + i * all / twice]->set_runner(run_twice);
}

}  // namespace trainer::transforms
