#include "framework/ops/norm.h"

#include "framework/ops/elementwise.h"

namespace trainer::ops {
namespace {

/// Completes and launches `call`, which leaves what it normalises in `x`.
Tensor launch_norm(Context& context, kernels::Norm call, const Tensor& x, const Tensor& moments,
                   const Normalization& layer) {
  Tensor out = context.like(x);
  call.kind = layer.kind;
  call.eps = layer.eps;
  call.out = out.matrix();
  call.weight = layer.weight->value.data<float>();
  call.weight_offset = layer.weight_offset;
  call.bias = layer.bias ? layer.bias->value.data<float>() : nullptr;
  call.moments = moments.data<float>();
  context.device.launch(call);
  return out;
}

Variable normalize(Context& context, const kernels::Norm& call, const Variable& x,
                   const Normalization& layer) {
  const int64_t rows = x.value.shape()[0];
  expect_shape("a norm's input", x.value.shape(), {rows, layer.weight->shape[0]});
  const Tensor moments = context.per_token(DType::F32, {rows, 2});
  Tensor out = launch_norm(context, call, x.value, moments, layer);
  Variable y =
      context.result(std::move(out), [&context, x, layer, moments](const Tensor& grad_out) {
        Device& device = context.device;
        const auto grad_of = [&](Weight* weight) {
          return weight && weight->trainable ? weight->grad_to_add(device).row<float>(0) : nullptr;
        };
        // What has reached x along the residual stream is added in the same pass.
        const Tensor so_far = x.grad->take();
        Tensor grad_in = context.reuse(grad_out);
        device.launch(kernels::NormBackward{.kind = layer.kind,
                                            .in = x.value.matrix(),
                                            .grad_out = grad_out.matrix(),
                                            .grad_residual = so_far.matrix(),
                                            .grad_in = grad_in.matrix(),
                                            .weight = layer.weight->value.data<float>(),
                                            .moments = moments.data<float>(),
                                            .grad_weight = grad_of(layer.weight),
                                            .grad_bias = grad_of(layer.bias),
                                            .weight_offset = layer.weight_offset});
        x.grad->add(device, std::move(grad_in));
      });
  if (context.training() && context.tape->recomputes_cheap_values) {
    y.recompute = [&context, in = x.value, moments, layer] {
      return launch_norm(context, {.in = in.matrix()}, in, moments, layer);
    };
  }
  return y;
}

}  // namespace

Variable norm(Context& context, const Variable& x, const Normalization& layer) {
  return normalize(context, {.in = x.value.matrix()}, x, layer);
}

SumAndNorm add_norm(Context& context, const Variable& residual, Variable branch,
                    const Dropout& mask, const Normalization& layer) {
  const Tensor term = std::move(branch.value);
  expect_shape("a residual branch", term.shape(), residual.value.shape());
  const Variable sum = context.result(
      context.like(term), [&context, main = residual.grad, side = branch.grad, mask](Tensor grad) {
        share_gradient(context, std::move(grad), *main, *side, mask);
      });
  const kernels::Norm call{.in = residual.value.matrix(),
                           .branch = term.matrix(),
                           .sum = sum.value.matrix(),
                           .dropout = mask};
  return {sum, normalize(context, call, sum, layer)};
}

}  // namespace trainer::ops
