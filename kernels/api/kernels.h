#pragma once

// Every kernel, as a description of one call. Rules for all of them:
//  - Pointers are device memory; spans are host memory, read before the launch returns.
//  - Activations are F32 or BF16, one type per call. Arithmetic is fp32 either way.
//  - Views may have any stride and only their element's alignment, unless a kernel says otherwise.
//    Extents may be zero.
//  - Sums run in a fixed order, so a call repeats bit for bit.

#include <variant>

#include "kernels/api/attention.h"
#include "kernels/api/audio.h"
#include "kernels/api/fp8.h"
#include "kernels/api/moe.h"
#include "kernels/api/nf4.h"
#include "kernels/api/optimizer.h"
#include "kernels/api/primitives.h"

namespace trainer::kernels {

/// Clears `bytes` bytes.
struct Zero {
  void* data;
  int64_t bytes;
};

/// out = scale * in, or out += that, between any of F32 and BF16. `in` may also be F16.
/// From F16 to F16, or from I32 to I32, it only copies.
struct Convert {
  Matrix in, out;
  bool accumulate = false;
  float scale = 1.0F;
};

/// The tanh GELU or its gradient, fused into a matmul that neither accumulates nor is FP8. At most
/// one matrix is present, typed and shaped like the result. The CPU gives what Activation or
/// ActivationBackward would. A GPU may take the result before it is rounded.
struct GeluEpilogue {
  Matrix out;  ///< Receives the GELU of the result.
  Matrix in;   ///< The result is multiplied by GELU's slope at these values.

  const Matrix& operand() const { return out ? out : in; }
};

/// out = a_scale * b_scale * op(a) op(b) + bias, plus the old `out` if accumulating.
/// The operands are both F32, both BF16 or both FP8; `out` is F32, or BF16 if they are not F32.
/// On the CPU, an F32 `a` also takes a BF16 or F16 `b`, with the result of widening it first.
/// FP8 needs transpose_b without transpose_a, at most one E5M2 operand, 16-byte aligned rows, and
/// an inner extent and out.cols that are multiples of 16.
struct Matmul {
  Matrix a, b, out;
  bool transpose_a = false;
  bool transpose_b = false;
  bool accumulate = false;
  Matrix bias;                     ///< One row, typed like `out`.
  const float* a_scale = nullptr;  ///< For FP8: 1 / the scale at which `a` was cast.
  const float* b_scale = nullptr;
  bool fast_accumulate = false;  ///< Lets FP8 tensor cores keep a narrower running sum.
  /// Unless Tensor, the scales are arrays and the rows of `a` are a multiple of 16 too.
  ScaleBlock a_block = ScaleBlock::Tensor;
  ScaleBlock b_block = ScaleBlock::Tensor;
  GeluEpilogue gelu;

  int64_t inner() const { return transpose_a ? a.rows : a.cols; }
};

/// out[c] = (or +=) the sum of column c.
struct ColumnSum {
  Matrix in;
  float* out;
  bool accumulate = false;
};

/// out[r] = table[ids[r] - first_id], or 0 if there is no such row, plus, if `positions` is
/// present, its row position_ids[r] or, without those, r % seq_len. The table may be F16, or BF16
/// where `out` is F32.
struct Embedding {
  const int32_t* ids;
  Matrix table, positions, out;
  int64_t seq_len = 1;
  int64_t first_id = 0;
  const int32_t* position_ids = nullptr;

  TRAINER_SHARED int64_t position_of(int64_t row) const {
    return position_ids ? position_ids[row] : row % seq_len;
  }
};

/// grad_table[ids[r] - first_id] += grad_out[r], if there is such a row. The gradient is F32.
struct EmbeddingBackward {
  const int32_t* ids;
  Matrix grad_out, grad_table;
  int64_t first_id = 0;
};

/// out = dropout(in), plus `residual` if present. `out` may be either input.
struct DropoutAdd {
  Matrix in, residual, out;
  Dropout dropout;
};

enum class NormKind : uint8_t { Layer, Rms };

/// For the RMS norm of rows that are slices of wider ones: a sum over each of those.
struct WholeRows {
  Matrix sums;  ///< One F32 column. If it is absent, the rows are whole.
  int64_t cols = 0;

  TRAINER_SHARED float mean(int64_t row) const {
    return *sums.row<float>(row) / static_cast<float>(cols);
  }
};

/// out = norm(in) by rows. With a `branch`: sum = in + dropout(branch), and out = norm(sum as
/// stored). Without `out`, it only finds the moments.
struct Norm {
  NormKind kind;
  float eps;
  Matrix in, branch, sum, out;
  Dropout dropout;
  const float* weight;
  const float* bias = nullptr;
  float* moments;              ///< Written: [rows][2], the mean (0 for RMS) and 1 / deviation.
  float weight_offset = 0.0F;  ///< Added to each weight.
  WholeRows whole;             ///< Of in^2.
};

/// grad_in = the norm's input gradient, plus `grad_residual` if present. grad_in may be grad_out.
struct NormBackward {
  NormKind kind;
  Matrix in, grad_out, grad_residual, grad_in;  ///< `in` is what was normalised.
  const float* weight;
  const float* moments;
  float* grad_weight = nullptr;  ///< Added to, unless null.
  float* grad_bias = nullptr;
  float weight_offset = 0.0F;
  WholeRows whole;  ///< Of grad_out * the norm's output.
};

/// GeGlu is SwiGlu with the tanh GELU.
enum class ActivationKind : uint8_t { GeluTanh, GeluErf, SwiGlu, Sigmoid, GeGlu, Clamp };

/// These read gate | up, so their input is twice as wide as their output.
TRAINER_SHARED bool is_gated(ActivationKind kind) {
  return kind == ActivationKind::SwiGlu || kind == ActivationKind::GeGlu;
}

struct Activation {
  ActivationKind kind;
  Matrix in, out;
  float limit = 0.0F;  ///< Clamp's largest magnitude.
};

/// grad_in may be `in` or, unless the kind is gated, grad_out.
struct ActivationBackward {
  ActivationKind kind;
  Matrix in, grad_out, grad_in;
  float limit = 0.0F;
};

/// *loss_sum += each row's cross-entropy; a negative target masks its row. With `make_gradient`,
/// the logits are replaced by the gradient of grad_scale times the sum, over those rows, of
/// row weight * (cross-entropy + z_loss * logsumexp^2).
struct CrossEntropy {
  Matrix logits;
  const int32_t* targets;
  double* loss_sum;  ///< May be null.
  bool make_gradient = false;
  float grad_scale = 1.0F;
  /// For logits that are one part of the classes: each part's LogSumExp, as F32 [parts, rows]. Only
  /// the part that has a row's target adds its loss, but each adds its classes' share of smoothing.
  Matrix log_sums;
  int64_t first_class = 0;
  /// As in PyTorch, this much of the target's probability is spread evenly over all classes.
  float label_smoothing = 0.0F;
  int64_t classes = 0;  ///< Of all parts; 0 is logits.cols.
  float z_loss = 0.0F;
  /// If set, the part that has a row's target adds the row's logsumexp^2 to it, unweighted.
  double* z_loss_sum = nullptr;
  const float* row_weights = nullptr;  ///< If set, they multiply the rows' gradients, not losses.
  float* row_losses = nullptr;         ///< If set, gets what each row adds to loss_sum.

  /// The probability that smoothing gives to every class.
  TRAINER_SHARED float smoothing_per_class() const {
    return label_smoothing / static_cast<float>(classes > 0 ? classes : logits.cols);
  }
  TRAINER_SHARED float grad_scale_of(int64_t row) const {
    return row_weights ? grad_scale * row_weights[row] : grad_scale;
  }
};

/// out[r] = log(sum(exp(in[r]))).
struct LogSumExp {
  Matrix in;
  float* out;
};

using Kernel =
    std::variant<Zero, Convert, Matmul, ColumnSum, Embedding, EmbeddingBackward, DropoutAdd, Norm,
                 NormBackward, Activation, ActivationBackward, RopeTable, Rope, Attention,
                 AttentionBackward, CrossEntropy, LogSumExp, SumSquares, NormScaledAdd, AdamW, Amax,
                 Fp8Cast, Fp8BlockCast, Fp8Transpose, Fp8Update, Rearrange, ColumnNorm,
                 WeightNormBackward, Ctc, Multiply, RowSum, Softmax, SoftmaxBackward, TargetSum,
                 Nf4Dequantize, Route, RouteBackward, RouterSums, BalanceLoss, GroupedMatmul,
                 WeightedSwiGlu, WeightedSwiGluBackward, SumPicks>;

/// The name of the kernel's type, such as "NormBackward".
std::string_view name_of(const Kernel& kernel);
using trainer::name_of;

}  // namespace trainer::kernels
