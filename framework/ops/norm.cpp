#include "framework/ops/norm.h"

#include "framework/ops/elementwise.h"

namespace trainer::ops {
namespace {

kernels::NormFactors factors_of(const Normalization& layer, const Tensor& moments) {
  return {moments.data<float>(), layer.weight->value.data<float>(),
          layer.bias ? layer.bias->value.data<float>() : nullptr, layer.weight_offset};
}

/// Completes and launches `call`, which leaves what it normalises in `x`. Returns the output or, if
/// that is fused, `x`.
Tensor launch_norm(Context& context, kernels::Norm call, const Tensor& x, const Tensor& moments,
                   const Normalization& layer, NormOutput output) {
  const Tensor out = output == NormOutput::Stored ? context.like(x) : Tensor();
  const kernels::NormFactors factors = factors_of(layer, moments);
  call.kind = layer.kind;
  call.eps = layer.eps;
  call.out = out.matrix();
  call.weight = factors.weight;
  call.weight_offset = factors.weight_offset;
  call.bias = factors.bias;
  call.moments = moments.data<float>();
  context.device.launch(call);
  return output == NormOutput::Stored ? out : x;
}

Variable normalize(Context& context, const kernels::Norm& call, const Variable& x,
                   const Normalization& layer, NormOutput output) {
  const int64_t rows = x.value.shape()[0];
  expect_shape("a norm's input", x.value.shape(), {rows, layer.weight->shape[0]});
  const Tensor moments = context.per_token(DType::F32, {rows, 2});
  Tensor out = launch_norm(context, call, x.value, moments, layer, output);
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
  if (output == NormOutput::Fused)
    y.unapplied_norm = [layer, moments] { return factors_of(layer, moments); };
  if (context.training() && context.tape->recomputes_cheap_values) {
    y.recompute = [&context, in = x.value, moments, layer, output] {
      if (output == NormOutput::Fused) return in;
      return launch_norm(context, {.in = in.matrix()}, in, moments, layer, output);
    };
  }
  return y;
}

}  // namespace

Variable norm(Context& context, const Variable& x, const Normalization& layer, NormOutput output) {
  return normalize(context, {.in = x.value.matrix()}, x, layer, output);
}

SumAndNorm add_norm(Context& context, const Variable& residual, Variable branch,
                    const Dropout& mask, const Normalization& layer, NormOutput output) {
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
  return {sum, normalize(context, call, sum, layer, output)};
}

}  // namespace trainer::ops
