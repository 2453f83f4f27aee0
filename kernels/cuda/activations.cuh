#pragma once

// SwiGLU and GeGLU on packs, for their own kernels and for the FP8 casts that fuse SwiGLU.

#include "kernels/cuda/pack.cuh"

namespace trainer::kernels::cuda {

TRAINER_SHARED Matrix left_half(const Matrix& matrix) {
  return matrix.col_range(0, matrix.cols / 2);
}
TRAINER_SHARED Matrix right_half(const Matrix& matrix) {
  return matrix.col_range(matrix.cols / 2, matrix.cols / 2);
}

struct GateAndUp {
  template <class Packs>
  __device__ __forceinline__ static GateAndUp load(const Matrix& in, int64_t row, int64_t col) {
    return {Packs::load(left_half(in), row, col), Packs::load(right_half(in), row, col)};
  }

  __device__ __forceinline__ Pack swiglu() const {
    return pack_of([&](int i) { return silu(gate[i]).value * up[i]; });
  }
  __device__ __forceinline__ GateAndUp gradient(const Pack& grad_out) const {
    return {grad_out * up * pack_of([&](int i) { return silu(gate[i]).slope; }),
            grad_out * pack_of([&](int i) { return silu(gate[i]).value; })};
  }

  __device__ __forceinline__ Pack geglu() const {
    return pack_of([&](int i) { return gelu_tanh(gate[i]).value * up[i]; });
  }
  __device__ __forceinline__ GateAndUp geglu_gradient(const Pack& grad_out) const {
    return {grad_out * up * pack_of([&](int i) { return gelu_tanh(gate[i]).slope; }),
            grad_out * pack_of([&](int i) { return gelu_tanh(gate[i]).value; })};
  }

  Pack gate, up;
};

}  // namespace trainer::kernels::cuda
