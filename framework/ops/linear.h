#pragma once

#include "framework/ops/context.h"

namespace trainer::ops {

struct Projection;

using kernels::CastInput;

/// A layer's input, with the tensor that holds it.
struct LinearInput : CastInput {
  LinearInput(const Tensor& x, Fused fused = Fused::Nothing)
      : CastInput(x.matrix(), fused), tensor(x) {}
  LinearInput(const Tensor& x, const kernels::NormFactors& norm)
      : CastInput(x.matrix(), norm), tensor(x) {}

  Tensor tensor;
};

/// How the three matmuls of a linear layer are computed.
class LinearMatmul {
 public:
  /// What the forward matmul keeps of its input.
  struct Saved {
    Tensor input, inverse_scale;
  };

  virtual ~LinearMatmul() = default;

  /// Whether `x` and `grad_out` may have SwiGLU or a norm fused into them.
  virtual bool fuses_inputs() const { return false; }
  /// The weight as a plain matmul can take it, for the grouped matmuls of experts.
  virtual Tensor operand(Context& /*context*/, const Projection& /*layer*/) const {
    throw std::logic_error("this matmul does not serve experts");
  }
  /// out = x W + bias
  virtual Saved forward(Context& context, const Projection& layer, const LinearInput& x,
                        const Matrix& out) const = 0;
  /// What `forward` saved of this same `x`, for a backward pass that has made `x` again.
  virtual Saved save_recomputed(Context& context, const Projection& layer,
                                const LinearInput& x) const = 0;
  /// Writes grad_in, and adds to the gradient of a trainable weight.
  virtual void backward(Context& context, const Projection& layer, const Saved& saved,
                        const CastInput& grad_out, const Matrix& grad_in) const = 0;
};

/// In the activations' own type.
const LinearMatmul& plain_matmul();

struct Projection {
  Weight* weight;
  Weight* bias = nullptr;
  bool input_major = false;  ///< The weight is [in, out], as in GPT-2, and not [out, in].
  const LinearMatmul* matmul = &plain_matmul();
  // If the tensor-parallel ranks divide the outputs: this one's first, the most that any has, and
  // those of all.
  int64_t first_output = 0;
  int64_t max_outputs = 0;
  int64_t all_outputs = 0;

  int64_t in_features() const { return weight->shape[input_major ? 0 : 1]; }
  int64_t out_features() const { return weight->shape[input_major ? 1 : 0]; }
  Matrix bias_row() const { return bias ? bias->value.matrix() : Matrix{}; }
};

Variable linear(Context& context, const Variable& x, const Projection& layer);

/// Whether `swiglu_mlp` takes these layers.
bool fuses_swiglu(const Projection& gate_up, const Projection& down);

/// down(SwiGLU(gate_up(x))), with SwiGLU and its gradient fused into the layers' casts.
Variable swiglu_mlp(Context& context, const Variable& x, const Projection& gate_up,
                    const Projection& down);

/// Whether `gelu_mlp` takes these layers.
bool fuses_gelu(const Projection& up, const Projection& down);

/// down(GELU(up(x))), with the tanh GELU and its gradient as epilogues of the layers' matmuls.
Variable gelu_mlp(Context& context, const Variable& x, const Projection& up,
                  const Projection& down);

/// The layer's backward pass, for an op that runs its matmul itself.
void linear_backward(Context& context, const Projection& layer, const LinearMatmul::Saved& saved,
                     const CastInput& grad_out, const Matrix& grad_in);

}  // namespace trainer::ops
