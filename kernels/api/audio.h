#pragma once

// The kernels of convolutions and of CTC. The rules in kernels.h hold for them.

#include <span>

#include "kernels/api/matrix.h"

namespace trainer::kernels {

/// Packs a strided view with four axes, between any of F32 and BF16.
struct Rearrange {
  struct Axis {
    int64_t extent = 1;
    int64_t stride = 0;  ///< In elements of `in`. May be negative.
  };

  const void* in;
  DType in_dtype;
  Axis axes[3];  ///< Those that make the rows of `out`, slowest first.
  int64_t col_stride;
  Matrix out;

  /// Where in `in` a row of `out` starts.
  TRAINER_SHARED int64_t start_of(int64_t row) const {
    const int64_t outer = row / axes[2].extent;
    return outer / axes[1].extent * axes[0].stride + outer % axes[1].extent * axes[1].stride +
           row % axes[2].extent * axes[2].stride;
  }
};

/// out = (in - shift) * scale * weight + bias, with a shift and a scale for each column. `in` has
/// at least one row, and may be `out`.
struct ColumnNorm {
  enum class Kind : uint8_t {
    Standard,    ///< To mean 0 and variance 1: group norm with a group for each channel.
    UnitLength,  ///< Weight norm.
  };

  Kind kind;
  float eps = 0;
  Matrix in, out;
  const float* weight;
  const float* bias = nullptr;
  float* moments;  ///< Written: [2][cols], the shifts and then the scales.
};

/// The derivative of a ColumnNorm to unit length, all in F32.
struct WeightNormBackward {
  Matrix in, grad_out;
  Matrix grad_in;  ///< Added to, unless absent.
  const float* weight;
  float* moments;                ///< Its shifts are overwritten.
  float* grad_weight = nullptr;  ///< Added to, unless null.
};

/// *loss_sum += each clip's weight times its connectionist temporal classification loss (Graves et
/// al., 2006). With `make_gradient`, the clips' F32 logits are replaced by the gradient of
/// grad_scale * that sum.
struct Ctc {
  /// It has at least one frame, and enough of them for its labels.
  struct Clip {
    int64_t first_row, frames;
    const int32_t* labels;
    int64_t label_count;
    double weight;
    double* scratch;  ///< Of scratch_count(frames, make_gradient).
  };

  /// Enough for any labels, so that memory depends on the frames alone.
  static int64_t scratch_count(int64_t frames, bool make_gradient) {
    return frames + (2 + (make_gradient ? frames : 0)) * (2 * frames + 1);
  }

  Matrix logits;
  std::span<const Clip> clips;
  int32_t blank;
  double* losses;  ///< Written: each clip's term.
  double* loss_sum;
  bool make_gradient = false;
  float grad_scale = 1.0F;
};

}  // namespace trainer::kernels
