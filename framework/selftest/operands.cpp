#include "framework/selftest/operands.h"

#include <algorithm>
#include <array>

namespace trainer::selftest {
namespace {

template <class Visit>
void with_element_type(DType dtype, Visit visit) {
  if (dtype == DType::BF16) return visit(Bf16{});
  if (dtype == DType::F16) return visit(Half{});
  if (dtype == DType::E4M3) return visit(E4m3{});
  if (dtype == DType::E5M2) return visit(E5m2{});
  if (dtype == DType::F64) return visit(double{});
  visit(float{});
}

template <class T>
T stored_as(float value) {
  if constexpr (std::is_floating_point_v<T>) {
    return value;
  } else if constexpr (std::is_same_v<T, Half>) {
    return {static_cast<uint16_t>(narrow<E5m2>(value).bits << 8U)};  // E5M2 is F16's high byte
  } else {
    return narrow<T>(value);
  }
}

float widen(double value) { return static_cast<float>(value); }
using trainer::widen;

}  // namespace

Matrix Operands::input(DType dtype, int64_t rows, int64_t cols, float lowest) {
  const Tensor& tensor = tensors_.emplace_back(device.empty(dtype, {rows, cols}));
  with_element_type(dtype, [&]<class T>(T) {
    std::array<T, 256> levels{};
    for (size_t i = 0; i < levels.size(); ++i)
      levels[i] = stored_as<T>(lowest + (1 - lowest) * static_cast<float>(i) / 255);
    std::vector<T> values(tensor.count());
    for (T& value : values) value = levels[random_() % levels.size()];
    device.write(tensor, values.data());
  });
  return tensor.matrix();
}

Matrix Operands::output(DType dtype, int64_t rows, int64_t cols, float lowest) {
  const Matrix matrix = input(dtype, rows, cols, lowest);
  outputs_.push_back(tensors_.back());
  return matrix;
}

const int32_t* Operands::ids(int64_t count, int64_t limit) {
  std::vector<int32_t> values(count);
  for (int32_t& value : values) value = static_cast<int32_t>(random_() % limit);
  return integers(values);
}

const int32_t* Operands::integers(const std::vector<int32_t>& values) {
  device.write(tensors_.emplace_back(device.empty(DType::I32, {std::ssize(values)})),
               values.data());
  return tensors_.back().data<int32_t>();
}

const float* Operands::scalar(float value) {
  device.write(tensors_.emplace_back(device.empty(DType::F32, {1})), &value);
  return tensors_.back().data<float>();
}

const float* Operands::powers_of_two(int64_t count) {
  std::vector<float> values(count);
  for (float& value : values) value = static_cast<float>(1 << random_() % 3) / 2;
  device.write(tensors_.emplace_back(device.empty(DType::F32, {count})), values.data());
  return tensors_.back().data<float>();
}

std::vector<Operands::Output> Operands::read_outputs() {
  std::vector<Output> outputs;
  for (const Tensor& tensor : outputs_) {
    Output& output = outputs.emplace_back(tensor.dtype(), std::vector<float>(tensor.count()));
    with_element_type(tensor.dtype(), [&]<class T>(T) {
      std::vector<T> stored(tensor.count());
      device.read(stored.data(), tensor);
      std::ranges::transform(stored, output.values.begin(), [](T value) { return widen(value); });
    });
  }
  return outputs;
}

}  // namespace trainer::selftest
