#include "framework/transforms/recompute.h"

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

void recompute_cheap_values(nn::Model& model) {
  for (nn::Unit* unit : model.units()) unit->set_runner(run_dropping);
}

void recompute_blocks(nn::Model& model) {
  for (size_t i = 1; i + 1 < model.units().size(); ++i) model.units()[i]->set_runner(run_twice);
}

}  // namespace trainer::transforms
