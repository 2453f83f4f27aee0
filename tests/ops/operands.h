#pragma once

// Operands for the cases that launch kernels directly.

#include "tests/ops/rig.h"

namespace trainer::testing {

inline float* floats(const Tensor& tensor) { return tensor.matrix().row<float>(0); }
inline double* doubles(const Tensor& tensor) { return tensor.matrix().row<double>(0); }

inline Tensor filled(Rig& rig, const Values& values) {
  return upload(rig.context.device, values, DType::F32, {std::ssize(values)});
}

inline Tensor integers(Rig& rig, const std::vector<int32_t>& values) {
  Tensor tensor = rig.context.device.empty(DType::I32, {std::ssize(values)});
  rig.context.device.write(tensor, values.data());
  return tensor;
}

/// A view that starts `margin` elements into each row of a larger tensor. Its rows are aligned if
/// the margin is a multiple of 8.
struct Window {
  Window(Rig& rig, DType dtype, int64_t rows, int64_t cols, int64_t margin)
      : whole(rig.constant(dtype, {rows + 1, round_up(cols, 8) + 2 * margin})),
        view(whole.matrix().block(0, margin, rows, cols)) {}

  Tensor whole;
  Matrix view;
};

}  // namespace trainer::testing
