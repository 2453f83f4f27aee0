#include "framework/ops/elementwise.h"

namespace trainer::ops {
namespace {

Tensor masked(Context& context, const Tensor& x, const Dropout& mask, Tensor out) {
  context.device.launch(
      kernels::DropoutAdd{.in = x.matrix(), .out = out.matrix(), .dropout = mask});
  return out;
}

}  // namespace

Variable activation(Context& context, const Variable& x, ActivationKind kind, float limit) {
  const auto activate = [&context, input = x.value, kind, limit] {
    const Matrix in = input.matrix();
    Tensor out = context.activation(in.rows, is_gated(kind) ? in.cols / 2 : in.cols);
    context.device.launch(kernels::Activation{kind, in, out.matrix(), limit});
    return out;
  };
  Variable y = context.result(activate(), [&context, x, kind, limit](const Tensor& grad_out) {
    Tensor grad_in = context.reuse(x.value);
    context.device.launch(kernels::ActivationBackward{kind, x.value.matrix(), grad_out.matrix(),
                                                      grad_in.matrix(), limit});
    x.grad->add(context.device, std::move(grad_in));
  });
  if (context.training() && context.tape->recomputes_cheap_values) y.recompute = activate;
  return y;
}

Variable dropout(Context& context, Variable x, const Dropout& mask) {
  if (!mask.active()) return x;
  return context.result(masked(context, x.value, mask, context.reuse(x.value)),
                        [&context, input = x.grad, mask](const Tensor& grad) {
                          input->add(context.device,
                                     masked(context, grad, mask, context.reuse(grad)));
                        });
}

Variable add(Context& context, const Variable& residual, Variable branch, const Dropout& mask) {
  const Tensor term = std::move(branch.value);
  expect_shape("a residual branch", term.shape(), residual.value.shape());
  Tensor sum = context.reuse(term);
  context.device.launch(
      kernels::DropoutAdd{term.matrix(), residual.value.matrix(), sum.matrix(), mask});
  return context.result(std::move(sum),
                        [&context, main = residual.grad, side = branch.grad, mask](Tensor grad) {
                          share_gradient(context, std::move(grad), *main, *side, mask);
                        });
}

void share_gradient(Context& context, Tensor grad, Gradient& residual, Gradient& branch,
                    const Dropout& mask) {
  branch.add(context.device,
             mask.active() ? masked(context, grad, mask, context.like(grad)) : grad);
  residual.add(context.device, std::move(grad));
}

}  // namespace trainer::ops
