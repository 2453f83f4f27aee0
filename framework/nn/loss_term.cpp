#include "framework/nn/loss_term.h"

namespace trainer::nn {

void LossTerm::operator()(ops::Context& context, const Batch& batch, const Variable& x) const {
  const auto targets = batch.find("targets");
  if (targets == batch.end()) return;  // in generation
  ops::expect_shape("a loss term's input", x.value.shape(),
                    {context.rows(), x.value.matrix().cols});
  const auto add = [this, &context, x, ids = targets->second] {
    Tensor grad = x.grad ? context.like(x.value) : Tensor();
    context.device.launch(kernels::TargetSum{x.value.matrix(), ids.data<int32_t>(),
                                             context.sum_of(name_), grad.matrix(),
                                             static_cast<float>(weight_) * context.target_scale});
    if (grad) x.grad->add(context.device, std::move(grad));
  };
  // The backward pass runs once, though activation checkpointing repeats the forward pass.
  context.training() && !context.tape->paused ? context.tape->record(add) : add();
}

}  // namespace trainer::nn
