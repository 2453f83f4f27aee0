#pragma once

// Per-element formulas, written once for every backend.

#include <cmath>

#include "kernels/api/small_float.h"

namespace trainer {

/// e^x within about one ulp, for |x| <= 87.
TRAINER_SHARED float bounded_exp(float x) {
#ifdef __CUDA_ARCH__
  return __expf(x);
#else
  constexpr float kRound =
      12582912.0F + 127.0F;  // adding it leaves a biased exponent in the low bits
  const float shifted = x * 1.44269504F + kRound;
  const float power = shifted - kRound;
  const float r = (x - power * 0.693359375F) + power * 2.12194440e-4F;
  // In independent pairs: these loops are bound by latency.
  const float square = r * r;
  const float high = (1.38146e-3F * square + 4.166839e-2F) + 8.36871e-3F * r;
  const float series = (high * square + (0.16666521F * r + 0.49999994F)) * square + r;
  const float scale = float_from_bits(bits_of(shifted) << 23);
  return series * scale + scale;
#endif
}

/// For x <= 87. Exactly 0 below -87, so no subnormal slows a later matmul.
TRAINER_SHARED float fast_exp(float x) { return x < -87.0F ? 0.0F : bounded_exp(x); }

TRAINER_SHARED float sigmoid(float x) {
  constexpr uint32_t kSixty = 0x42700000U;  // clamped as integers, which compiles to one minimum
  const uint32_t magnitude = bits_of(x) & 0x7FFFFFFFU;
  const uint32_t negated = (magnitude < kSixty ? magnitude : kSixty) | (~bits_of(x) & 0x80000000U);
#ifdef __CUDA_ARCH__
  return __fdividef(1.0F, 1.0F + bounded_exp(float_from_bits(negated)));
#else
  return 1.0F / (1.0F + bounded_exp(float_from_bits(negated)));
#endif
}

struct ValueAndSlope {
  float value, slope;
};

/// The sigmoid as an activation function, which must not hide a NaN as `sigmoid` does.
TRAINER_SHARED ValueAndSlope logistic(float x) {
  const float gate = (bits_of(x) & 0x7FFFFFFFU) > 0x7F800000U ? x : sigmoid(x);
  return {gate, gate * (1.0F - gate)};
}

TRAINER_SHARED ValueAndSlope silu(float x) {
  const float gate = sigmoid(x);
  return {x * gate, gate * (1.0F + x * (1.0F - gate))};
}

/// GPT-2's approximation, through (1 + tanh(u)) / 2 = sigmoid(2u).
TRAINER_SHARED ValueAndSlope gelu_tanh(float x) {
  constexpr float kLinear = 1.5957691216F;
  constexpr float kCubic = kLinear * 0.044715F;
  const float gate = sigmoid(x * (kLinear + kCubic * x * x));
  return {x * gate, gate + x * gate * (1.0F - gate) * (kLinear + 3.0F * kCubic * x * x)};
}

/// x times the normal distribution function (Abramowitz and Stegun 7.1.26, error below 1.5e-7).
TRAINER_SHARED ValueAndSlope gelu_erf(float x) {
  const float t = 1.0F / (1.0F + 0.2316419F * fabsf(x));
  const float bell = fast_exp(-0.5F * x * x);
  const float series =
      0.127414796F +
      t * (-0.142248368F + t * (0.7107068705F + t * (-0.7265760135F + t * 0.5307027145F)));
  const float tail = t * series * bell;
  const float below = x < 0.0F ? tail : 1.0F - tail;
  return {x * below, below + x * bell * 0.3989422804F};
}

/// x within [-limit, limit]. A NaN stays one.
TRAINER_SHARED ValueAndSlope clamped(float x, float limit) {
  const bool is_beyond = fabsf(x) > limit;
  return {is_beyond ? copysignf(limit, x) : x, is_beyond ? 0.0F : 1.0F};
}

/// The constants of one AdamW step.
struct AdamWStep {
  float lr, beta1, beta2, one_minus_beta1, one_minus_beta2, eps;
  float step_size;        ///< lr / (1 - beta1^t)
  float variance_unbias;  ///< 1 / sqrt(1 - beta2^t)
  float max_grad_norm;    ///< 0 turns clipping off

  TRAINER_SHARED float clip_factor(double grad_sum_squares) const {
    const float factor = max_grad_norm / (static_cast<float>(sqrt(grad_sum_squares)) + 1e-6F);
    return max_grad_norm > 0.0F && factor < 1.0F ? factor : 1.0F;
  }

  TRAINER_SHARED void apply(float grad, float decay, float& weight, float& mean,
                            float& variance) const {
    mean = beta1 * mean + one_minus_beta1 * grad;
    variance = beta2 * variance + one_minus_beta2 * grad * grad;
    weight =
        weight * (1.0F - lr * decay) - step_size * mean / (sqrtf(variance) * variance_unbias + eps);
  }
};

/// Joins the log-sum-exps of `count` parts, `stride` apart, into that of the whole.
TRAINER_SHARED float join_log_sums(const float* parts, int64_t count, int64_t stride) {
  float top = parts[0];
  for (int64_t part = 1; part < count; ++part) top = fmaxf(top, parts[part * stride]);
  float total = 0.0F;
  for (int64_t part = 0; part < count; ++part) total += expf(parts[part * stride] - top);
  return top + logf(total);
}

}  // namespace trainer
