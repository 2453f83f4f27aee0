#include "framework/ops/linear.h"

#include <algorithm>

#include "framework/ops/stored_weight.h"

namespace trainer::ops {
namespace {

class PlainMatmul final : public LinearMatmul {
 public:
  Tensor operand(Context& context, const Projection& layer) const override {
    return matmul_operand(context, *layer.weight);
  }

  Saved forward(Context& context, const Projection& layer, const LinearInput& x,
                const Matrix& out) const override {
    context.device.launch(kernels::Matmul{.a = x.matrix,
                                          .b = matmul_operand(context, *layer.weight).matrix(),
                                          .out = out,
                                          .transpose_b = !layer.input_major,
                                          .bias = layer.bias_row()});
    return {layer.weight->trainable ? x.tensor : Tensor()};
  }

  Saved save_recomputed(Context& /*context*/, const Projection& /*layer*/,
                        const LinearInput& x) const override {
    return {x.tensor};
  }

  void backward(Context& context, const Projection& layer, const Saved& saved,
                const CastInput& incoming, const Matrix& grad_in) const override {
    const Matrix& grad_out = incoming.matrix;
    context.device.launch(kernels::Matmul{.a = grad_out,
                                          .b = matmul_operand(context, *layer.weight).matrix(),
                                          .out = grad_in,
                                          .transpose_b = layer.input_major});
    if (!layer.weight->trainable) return;
    const Matrix x = saved.input.matrix();
    const auto grad = layer.weight->grad_to_write(context.device);
    context.device.launch(kernels::Matmul{.a = layer.input_major ? x : grad_out,
                                          .b = layer.input_major ? grad_out : x,
                                          .out = grad.matrix,
                                          .transpose_a = true,
                                          .accumulate = grad.accumulate});
  }
};

/// Where a linear layer has a SwiGLU fused into it.
enum class SwiGlu : uint8_t { Nowhere, Before, After };

Variable project(Context& context, const Variable& x, const Projection& layer, SwiGlu swiglu) {
  using Fused = CastInput::Fused;
  const Fused fused = swiglu == SwiGlu::Before ? Fused::SwiGlu : Fused::Nothing;
  const int64_t rows = x.value.shape()[0];
  expect_shape("linear's input", x.value.shape(),
               {rows, layer.in_features() * (swiglu == SwiGlu::Before ? 2 : 1)});
  const Tensor out = context.activation(rows, layer.out_features());
  const auto input_of = [fused, norm = x.unapplied_norm](const Tensor& value) {
    return norm ? LinearInput(value, norm()) : LinearInput(value, fused);
  };
  LinearMatmul::Saved saved =
      layer.matmul->forward(context, layer, input_of(x.value), out.matrix());
  const std::function<Tensor()> recompute = saved.input ? x.recompute : nullptr;
  if (recompute) saved = {};
  return context.result(out, [&context, layer, rows, input_of, saved = std::move(saved), recompute,
                              gate_up = swiglu == SwiGlu::After ? out : Tensor(),
                              input = x.grad](const Tensor& grad_out) {
    const LinearMatmul::Saved kept =
        recompute ? layer.matmul->save_recomputed(context, layer, input_of(recompute())) : saved;
    Tensor grad_in = context.activation(rows, layer.in_features());
    linear_backward(context, layer, kept,
                    gate_up ? CastInput(gate_up.matrix(), Fused::SwiGluBackward, grad_out.matrix())
                            : CastInput(grad_out.matrix()),
                    grad_in.matrix());
    input->add(context.device, std::move(grad_in));
  });
}

}  // namespace

const LinearMatmul& plain_matmul() {
  static const PlainMatmul matmul;
  return matmul;
}

Variable linear(Context& context, const Variable& x, const Projection& layer) {
  return project(context, x, layer, SwiGlu::Nowhere);
}

void linear_backward(Context& context, const Projection& layer, const LinearMatmul::Saved& saved,
                     const CastInput& grad_out, const Matrix& grad_in) {
  if (layer.bias && layer.bias->trainable) {
    const auto grad = layer.bias->grad_to_write(context.device);
    context.device.launch(
        kernels::ColumnSum{grad_out.matrix, grad.matrix.row<float>(0), grad.accumulate});
  }
  layer.matmul->backward(context, layer, saved, grad_out, grad_in);
}

bool fuses_swiglu(const Projection& gate_up, const Projection& down) {
  // A bias's gradient would need the stored gradient of gate | up.
  return gate_up.matmul->fuses_inputs() && down.matmul->fuses_inputs() && !gate_up.bias;
}

Variable swiglu_mlp(Context& context, const Variable& x, const Projection& gate_up,
                    const Projection& down) {
  // This variable's value is SwiGLU's input, and its gradient is that of SwiGLU's output.
  Variable hidden = project(context, x, gate_up, SwiGlu::After);
  if (context.training() && context.tape->recomputes_cheap_values)
    hidden.recompute = [value = hidden.value] { return value; };
  return project(context, hidden, down, SwiGlu::Before);
}

}  // namespace trainer::ops
