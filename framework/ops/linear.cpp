#include "framework/ops/linear.h"

#include <algorithm>

#include "framework/ops/stored_weight.h"

namespace trainer::ops {
namespace {

class PlainMatmul final : public LinearMatmul {
 public:
  /// The epilogue goes to the matmul that makes the output, or the input's gradient.
  explicit PlainMatmul(const kernels::GeluEpilogue& gelu = {}) : gelu_(gelu) {}

  Tensor operand(Context& context, const Projection& layer) const override {
    return matmul_operand(context, *layer.weight);
  }

  Saved forward(Context& context, const Projection& layer, const LinearInput& x,
                const Matrix& out) const override {
    context.device.launch(kernels::Matmul{.a = x.matrix,
                                          .b = matmul_operand(context, *layer.weight).matrix(),
                                          .out = out,
                                          .transpose_b = !layer.input_major,
                                          .bias = layer.bias_row(),
                                          .gelu = gelu_});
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
                                          .transpose_b = layer.input_major,
                                          .gelu = gelu_});
    if (!layer.weight->trainable) return;
    const Matrix x = saved.input.matrix();
    const auto grad = layer.weight->grad_to_write(context.device);
    context.device.launch(kernels::Matmul{.a = layer.input_major ? x : grad_out,
                                          .b = layer.input_major ? grad_out : x,
                                          .out = grad.matrix,
                                          .transpose_a = true,
                                          .accumulate = grad.accumulate});
  }

 private:
  kernels::GeluEpilogue gelu_;
};

/// Where a linear layer has a SwiGLU fused into it.
enum class SwiGlu : uint8_t { Nowhere, Before, After };

/// The activation function that is fused into a linear layer, if one is.
struct Fusion {
  SwiGlu swiglu = SwiGlu::Nowhere;
  Matrix gelu_out;  ///< Receives the GELU of the layer's output.
  Tensor gelu_in;   ///< The layer's input is the GELU of this, and is given this one's gradient.
};

Variable project(Context& context, const Variable& x, const Projection& layer,
                 const Fusion& fusion) {
  using Fused = CastInput::Fused;
  const SwiGlu swiglu = fusion.swiglu;
  const Fused fused = swiglu == SwiGlu::Before ? Fused::SwiGlu : Fused::Nothing;
  const int64_t rows = x.value.shape()[0];
  expect_shape("linear's input", x.value.shape(),
               {rows, layer.in_features() * (swiglu == SwiGlu::Before ? 2 : 1)});
  const Tensor out = context.activation(rows, layer.out_features());
  const auto input_of = [fused, norm = x.unapplied_norm](const Tensor& value) {
    return norm ? LinearInput(value, norm()) : LinearInput(value, fused);
  };
  const PlainMatmul with_gelu({.out = fusion.gelu_out});
  const LinearMatmul& matmul = fusion.gelu_out ? with_gelu : *layer.matmul;
  LinearMatmul::Saved saved = matmul.forward(context, layer, input_of(x.value), out.matrix());
  const std::function<Tensor()> recompute = saved.input ? x.recompute : nullptr;
  if (recompute) saved = {};
  return context.result(out, [&context, layer, rows, input_of, saved = std::move(saved), recompute,
                              gate_up = swiglu == SwiGlu::After ? out : Tensor(),
                              gelu_in = fusion.gelu_in, input = x.grad](const Tensor& grad_out) {
    const LinearMatmul::Saved kept =
        recompute ? layer.matmul->save_recomputed(context, layer, input_of(recompute())) : saved;
    Tensor grad_in = context.activation(rows, layer.in_features());
    const PlainMatmul through_gelu({.in = gelu_in.matrix()});
    Projection fused_layer = layer;
    if (gelu_in) fused_layer.matmul = &through_gelu;
    linear_backward(context, fused_layer, kept,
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
  return project(context, x, layer, {});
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
  Variable hidden = project(context, x, gate_up, {SwiGlu::After});
  if (context.training() && context.tape->recomputes_cheap_values)
    hidden.recompute = [value = hidden.value] { return value; };
  return project(context, hidden, down, {SwiGlu::Before});
}

bool fuses_gelu(const Projection& up, const Projection& down) {
  return up.matmul == &plain_matmul() && down.matmul == &plain_matmul();
}

Variable gelu_mlp(Context& context, const Variable& x, const Projection& up,
                  const Projection& down) {
  // A GPU's epilogue takes the result before it is rounded, which recomputation could not repeat.
  const bool fuses_forward = !context.attention.deterministic;
  const Tensor fused_out =
      fuses_forward ? context.activation(x.value.shape()[0], up.out_features()) : Tensor();
  const Variable before = project(context, x, up, {.gelu_out = fused_out.matrix()});
  const auto activate = [&context, in = before.value] {
    Tensor out = context.like(in);
    context.device.launch(
        kernels::Activation{kernels::ActivationKind::GeluTanh, in.matrix(), out.matrix()});
    return out;
  };
  // This variable's value is GELU's output, and its gradient is that of GELU's input.
  Variable hidden{fuses_forward ? fused_out : activate(), before.grad};
  if (context.training() && context.tape->recomputes_cheap_values) hidden.recompute = activate;
  return project(context, hidden, down, {.gelu_in = before.value});
}

}  // namespace trainer::ops
