#include "tests/ops/rig.h"

#include <algorithm>
#include <numeric>
#include <random>

namespace trainer::testing {

Values seeded_values(int64_t count, uint64_t seed) {
  std::mt19937_64 random(seed);
  Values values(count);
  for (float& value : values) value = static_cast<float>(random() % 257) / 128 - 1;
  return values;
}

Tensor upload(Device& device, const Values& values, DType dtype, Shape shape) {
  Tensor tensor = device.empty(dtype, std::move(shape));
  std::vector<Bf16> narrowed(values.size());
  std::transform(values.begin(), values.end(), narrowed.begin(), Bf16::from);
  device.write(tensor,
               dtype == DType::BF16 ? static_cast<const void*>(narrowed.data()) : values.data());
  return tensor;
}

namespace {

template <class T>
Values read_as(Device& device, const Tensor& tensor) {
  std::vector<T> stored(tensor.count());
  device.read(stored.data(), tensor);
  Values values;
  values.reserve(stored.size());
  for (const T value : stored) {
    if constexpr (std::is_arithmetic_v<T>) {
      values.push_back(static_cast<float>(value));
    } else {
      values.push_back(widen(value));
    }
  }
  return values;
}

}  // namespace

Values download(Device& device, const Tensor& tensor) {
  if (tensor.dtype() == DType::E4M3) return read_as<E4m3>(device, tensor);
  if (tensor.dtype() == DType::E5M2) return read_as<E5m2>(device, tensor);
  if (tensor.dtype() == DType::I32) return read_as<int32_t>(device, tensor);
  if (tensor.dtype() == DType::F64) return read_as<double>(device, tensor);
  return tensor.dtype() == DType::BF16 ? read_as<Bf16>(device, tensor)
                                       : read_as<float>(device, tensor);
}

Rig::Rig(Device& device, DType dtype, Nudge nudge)
    : context{.device = device,
              .dtype = dtype,
              .seed = 7,
              .step = 3,
              .first_sample = 5,
              .loss_sum = device.zeros(DType::F64, {1}),
              .loss_scale = 0.5F},
      nudge_(std::move(nudge)) {
  context.tape = &tape_;
}

Tensor Rig::leaf(DType dtype, Shape shape) {
  Values values = seeded_values(count_of(shape), gradients_.size());
  if (nudge_.leaf == gradients_.size()) {
    for (size_t i = 0; i < nudge_.delta.size(); ++i) values[i] += nudge_.delta[i];
  }
  return upload(context.device, values, dtype, std::move(shape));
}

Tensor Rig::constant(DType dtype, Shape shape) {
  const Values values = seeded_values(count_of(shape), 500 + constants_++);
  return upload(context.device, values, dtype, std::move(shape));
}

Variable Rig::input(Shape shape) {
  Variable x = context.variable(leaf(context.dtype, std::move(shape)));
  gradients_.emplace_back([grad = x.grad] { return grad->take(); });
  return x;
}

Weight* Rig::weight(Shape shape, DType dtype) {
  Weight* weight = &weights_.emplace_back(Weight{.shape = shape});
  weight->value = leaf(dtype, std::move(shape));
  gradients_.emplace_back([weight] { return weight->grad; });
  return weight;
}

Tensor Rig::ids(int64_t count, int32_t limit, int32_t lowest) {
  std::mt19937 random(limit);
  std::vector<int32_t> values(count);
  for (int32_t& value : values) value = lowest + static_cast<int32_t>(random() % (limit - lowest));
  values.front() = lowest;
  values.back() = limit - 1;
  Tensor tensor = context.device.empty(DType::I32, {count});
  context.device.write(tensor, values.data());
  return tensor;
}

Outcome Rig::finish() {
  Device& device = context.device;
  Outcome outcome{.outputs = std::move(results_)};
  device.read(&outcome.loss, context.loss_sum);
  outcome.objective = outcome.loss * context.loss_scale;
  for (const Variable& output : outputs_) {
    const Values& values = outcome.outputs.emplace_back(download(device, output.value));
    const Values direction = seeded_values(output.value.count(), 1000 + outcome.outputs.size());
    outcome.objective =
        std::inner_product(values.begin(), values.end(), direction.begin(), outcome.objective);
    output.grad->add(device, upload(device, direction, output.value.dtype(), output.value.shape()));
  }
  outputs_.clear();
  tape_.backward();
  for (const auto& gradient : gradients_) outcome.gradients.push_back(download(device, gradient()));
  return outcome;
}

Outcome OpCase::run(Device& device, DType dtype, Nudge nudge) const {
  Rig rig(device, dtype, std::move(nudge));
  build(rig);
  return rig.finish();
}

double relative_error(const Values& actual, const Values& expected) {
  if (actual.size() != expected.size()) return INFINITY;
  double worst = 0;
  double largest = 1e-30;
  for (size_t i = 0; i < actual.size(); ++i) {
    const double difference = std::fabs(actual[i] - expected[i]);
    if (std::isnan(difference)) return INFINITY;
    worst = std::max(worst, difference);
    largest = std::max<double>(largest, std::fabs(expected[i]));
  }
  return worst / largest;
}

}  // namespace trainer::testing
