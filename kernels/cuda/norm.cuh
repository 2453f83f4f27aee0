#pragma once

// What the forward and backward passes of LayerNorm and RMSNorm share.

#include "kernels/cuda/pack.cuh"

namespace trainer::kernels::cuda {

constexpr int kWarpWidth = kWarp * kPack;

struct Moments {
  __device__ __forceinline__ static Moments of(const float* moments, int64_t row) {
    return {moments[2 * row], moments[2 * row + 1]};
  }
  /// Columns past the last read as 0.
  template <class Packs>
  __device__ __forceinline__ Pack normalised(const Matrix& in, int64_t row, int64_t col) const {
    const Pack value = Packs::load(in, row, col, mean);
    return pack_of([&](int i) { return (value[i] - mean) * inverse_deviation; });
  }

  float mean, inverse_deviation;
};

/// The weights of a Norm, a NormBackward or NormFactors, with their offset.
template <class Call>
__device__ __forceinline__ Pack weights_of(const Call& call, int64_t cols, int64_t col) {
  const Pack stored = load(as_row(call.weight, cols), 0, col);
  return pack_of([&](int i) { return stored[i] + call.weight_offset; });
}

__device__ __forceinline__ float row_mean(float lane_sum, const Matrix& matrix) {
  return across_lanes(lane_sum, Plus{}) / static_cast<float>(matrix.cols);
}

}  // namespace trainer::kernels::cuda
