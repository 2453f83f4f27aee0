#pragma once

// The kernels of the optimizer. The rules in kernels.h hold for them.

#include <span>

#include "kernels/api/element_math.h"
#include "kernels/api/matrix.h"
#include "kernels/api/random.h"

namespace trainer::kernels {

struct FloatArray {
  const void* data;
  int64_t count;
  DType dtype = DType::F32;  ///< Or BF16.
};

/// *out += the squares of every element.
struct SumSquares {
  std::span<const FloatArray> arrays;
  double* out;
};

/// out = scale * factor() * in, plus residual_scale * residual if that is present, each F32 or
/// BF16. The factor depends on a norm that only the device knows, so this can clip or normalize.
/// `out` may be either input. Changes nothing if *sum_squares is not finite.
struct NormScaledAdd {
  Matrix in, residual, out;
  float scale = 1.0F;
  float residual_scale = 1.0F;
  const double* sum_squares;
  float target_norm = INFINITY;
  float eps = 0.0F;
  float max_factor = 1.0F;

  TRAINER_SHARED float factor() const {
    return fminf(max_factor, target_norm / (static_cast<float>(sqrt(*sum_squares)) + eps));
  }
};

/// An Fp8Cast of the new weights, fused into the step that makes them.
struct WeightCast {
  E4m3* out = nullptr;  ///< Null if there is none.
  const float* scale = nullptr;
  float* amax = nullptr;

  /// For the weights from this one on.
  WeightCast from(int64_t first) const { return {out ? out + first : nullptr, scale, amax}; }
};

struct AdamWTensor {
  float* weight;
  const void* grad;
  float* exp_avg;
  float* exp_avg_sq;
  int64_t count;
  float weight_decay;
  DType grad_dtype = DType::F32;  ///< Or BF16.
  WeightCast cast;
};

/// One of the two BF16 values around `value`, each with a chance in proportion to its nearness,
/// given 16 random bits at the bottom of `noise`.
TRAINER_SHARED float round_stochastically(float value, uint32_t noise) {
  const float rounded = float_from_bits((bits_of(value) + (noise & 0xFFFFU)) & 0xFFFF0000U);
  return value != value ? value : rounded;
}

/// A box of a named tensor whose weights and moments are BF16. Its arrays are laid out alike.
struct RoundedAdamWTensor {
  Bf16* weight;
  const void* grad;
  Bf16* exp_avg;
  Bf16* exp_avg_sq;
  int64_t rows, cols, stride;
  /// Element (r, c) is number first_place + r * place_stride + c of the whole tensor.
  int64_t first_place, place_stride;
  uint64_t key;
  uint32_t step;
  float weight_decay;
  DType grad_dtype = DType::F32;
  WeightCast cast;

  /// Makes an element's new values ones that BF16 holds. Changing this changes how a stopped run
  /// continues.
  TRAINER_SHARED void round(int64_t row, int64_t col, float& value, float& mean,
                            float& variance) const {
    const auto place = static_cast<uint64_t>(first_place + row * place_stride + col);
    const Random128 noise =
        philox(key, {static_cast<uint32_t>(place), static_cast<uint32_t>(place >> 32), step, 0});
    value = round_stochastically(value, noise.x);
    mean = round_stochastically(mean, noise.y);
    variance = round_stochastically(variance, noise.z);
  }
};

/// Clips and steps. Changes nothing if *grad_sum_squares is not finite.
struct AdamW {
  std::span<const AdamWTensor> tensors;
  AdamWStep step;
  const double* grad_sum_squares;
  std::span<const RoundedAdamWTensor> rounded;
  bool casts = false;  ///< Whether any tensor has a WeightCast.
};

}  // namespace trainer::kernels
