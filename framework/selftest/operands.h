#pragma once

#include <random>
#include <vector>

#include "framework/tensor/device.h"

namespace trainer::selftest {

/// Seeded tensors on one device. The same requests give the same values on any device.
class Operands {
 public:
  struct Output {
    DType dtype;
    std::vector<float> values;
  };

  /// A test is sized to give work to each of this many multiprocessors.
  Operands(Device& device, int multiprocessors)
      : device(device), multiprocessors(multiprocessors) {}

  /// Values in [lowest, 1].
  Matrix input(DType dtype, int64_t rows, int64_t cols, float lowest = -1);
  /// An input that the kernel changes, and that is compared afterwards.
  Matrix output(DType dtype, int64_t rows, int64_t cols, float lowest = -1);
  /// Values in [0, limit).
  const int32_t* ids(int64_t count, int64_t limit);
  const int32_t* integers(const std::vector<int32_t>& values);
  const float* scalar(float value);
  /// Each 0.5, 1 or 2.
  const float* powers_of_two(int64_t count);

  /// Waits for the device.
  std::vector<Output> read_outputs();

  Device& device;
  const int multiprocessors;

 private:
  std::minstd_rand random_;
  std::vector<Tensor> tensors_, outputs_;
};

}  // namespace trainer::selftest
