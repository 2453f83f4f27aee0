#pragma once

// The kernels of a mixture of experts. The rules in kernels.h hold for them. How many rows each
// expert has is known only on the device, so no launch may depend on it.

#include "kernels/api/matrix.h"

namespace trainer::kernels {

constexpr int64_t kMaxExperts = 1024;

/// A router's decisions. Each token picks top_k experts, and each pick becomes one row of the
/// experts' input. Those rows are sorted by expert, and within an expert by token.
struct Routing {
  int64_t tokens, experts, top_k;
  bool renormalize;      ///< A token's weights are divided by their sum.
  float* probabilities;  ///< [tokens][experts]: the softmax of the logits.
  int32_t* picks;        ///< [tokens][top_k]: by falling logit; of equals, the lowest first.
  int32_t* rows;         ///< [tokens][top_k]: each pick's row.
  int32_t* offsets;      ///< [experts + 1]: each expert's first row, and then tokens * top_k.
  int32_t* row_tokens;   ///< [tokens * top_k]: each row's token.
  float* row_weights;    ///< [tokens * top_k]: each row's probability, perhaps renormalized.

  /// What a token's probabilities are divided by to make its weights.
  TRAINER_SHARED float divisor(int64_t token) const {
    if (!renormalize) return 1.0F;
    float sum = 0.0F;
    for (int64_t j = 0; j < top_k; ++j)
      sum += probabilities[token * experts + picks[token * top_k + j]];
    return sum;
  }
};

/// Writes all of `routing`'s arrays. A token's picks are distinct experts even if its logits are
/// NaN.
struct Route {
  Matrix logits;
  Routing routing;
};

/// Which tokens each sample has. Those after the last sample's are padding.
struct SampleBounds {
  int64_t count = 0;
  int64_t length = 0, end = 0;  ///< Without `starts`: each one's tokens, and where the last ends.
  const int32_t* starts = nullptr;  ///< [count + 1], from 0. A sample may be empty.

  TRAINER_SHARED int64_t start(int64_t sample) const {
    if (starts) return starts[sample];
    return sample * length < end ? sample * length : end;
  }
  /// `count` for padding.
  TRAINER_SHARED int64_t sample_of(int64_t token) const {
    int64_t low = 0;
    for (int64_t high = count; low < high;) {
      const int64_t middle = (low + high) / 2;
      if (token < start(middle + 1)) {
        high = middle;
      } else {
        low = middle + 1;
      }
    }
    return low;
  }
};

/// Adds to each sample's row of `sums`: the picks of each expert, and then the probabilities of
/// each. With `load`, it also adds all samples' picks to that.
struct RouterSums {
  Routing routing;
  SampleBounds samples;
  double* sums;            ///< [samples.count][2 * experts]
  double* load = nullptr;  ///< [experts]
};

/// *loss_sum += each sample's load-balancing loss, E * sum(picks[e] * probabilities[e]) / n^2, from
/// its row of RouterSums. n is sum(picks) / top_k, and a row without picks adds nothing.
struct BalanceLoss {
  const double* sums;
  int64_t samples, experts, top_k;
  double* loss_sum;
};

/// The gradient of the logits, through the rows' weights and, if there are `sums`, through
/// balance_scale times BalanceLoss of those.
struct RouteBackward {
  Routing routing;
  const float* grad_row_weights;
  Matrix grad_logits;
  SampleBounds samples;
  const double* sums = nullptr;
  float balance_scale = 0.0F;
};

/// One matmul for each group of rows, times `scale`. The types are those of a Matmul without FP8.
/// Group g is rows [offsets[g], offsets[g + 1]), which start at 0 and end at a.rows.
///  - Normally those rows of `out` are those of `a` times op(matrix g of `b`).
///  - With transpose_a, matrix g of `out` is those rows of `a`, transposed, times those of `b`. It
///    is 0 for an empty group.
/// The operand that has a matrix for each group is given as its first.
struct GroupedMatmul {
  Matrix a, b, out;
  const int32_t* offsets;
  int64_t groups;
  int64_t group_stride;  ///< Elements from one group's matrix to the next.
  bool transpose_a = false;
  bool transpose_b = false;  ///< Not with transpose_a.
  bool accumulate = false;
  float scale = 1.0F;

  TRAINER_SHARED Matrix matrix_of(int64_t group) const {
    Matrix matrix = transpose_a ? out : b;
    matrix.data = static_cast<char*>(matrix.data) + group * group_stride * size_of(matrix.dtype);
    return matrix;
  }
};

/// out[r] = weights[r] * SwiGLU(in[r]). A router's weight is applied here, so that its gradient
/// does not need the expert's output.
struct WeightedSwiGlu {
  Matrix in, out;
  const float* weights;
};

/// Works in place: `in` is replaced by its gradient, and the gradient in `out` by the forward
/// pass's output, which the next layer's weight gradient needs.
struct WeightedSwiGluBackward {
  Matrix in, out;
  const float* weights;
  float* grad_weights;  ///< Written.
};

/// out[t] = the sum of in[rows[t][j]] over j < top_k.
struct SumPicks {
  Matrix in, out;
  const int32_t* rows;
  int64_t top_k;
};

}  // namespace trainer::kernels
