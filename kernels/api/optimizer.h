#pragma once

// The kernels of the optimizer. The rules in kernels.h hold for them.

#include <span>

#include "kernels/api/element_math.h"

namespace trainer::kernels {

struct FloatArray {
  const float* data;
  int64_t count;
};

/// *out += the squares of every element.
struct SumSquares {
  std::span<const FloatArray> arrays;
  double* out;
};

struct AdamWTensor {
  float* weight;
  const float* grad;
  float* exp_avg;
  float* exp_avg_sq;
  int64_t count;
  float weight_decay;
};

/// Clips and steps. Changes nothing if *grad_sum_squares is not finite.
struct AdamW {
  std::span<const AdamWTensor> tensors;
  AdamWStep step;
  const double* grad_sum_squares;
};

}  // namespace trainer::kernels
