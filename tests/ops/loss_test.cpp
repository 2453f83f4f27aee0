// The loss kernels against their definitions.

#include <cmath>

#include "kernels/cpu/backend.h"
#include "tests/ops/operands.h"
#include "tests/support/support.h"

namespace trainer::testing {
namespace {

using namespace kernels;

constexpr int64_t kRows = 4;
constexpr int64_t kClasses = 51;
constexpr float kSmoothing = 0.2F;
constexpr float kZLoss = 0.05F;
constexpr float kGradScale = 0.25F;

struct Results {
  Values gradient, row_losses;
  double loss = 0, z = 0;
};

Results by_definition(const Values& logits, const std::vector<int32_t>& targets,
                      const Values& weights) {
  Results results{Values(logits.size()), Values(kRows)};
  for (int64_t row = 0; row < kRows; ++row) {
    if (targets[row] < 0) continue;
    const float* x = &logits[row * kClasses];
    double total = 0;
    for (int64_t i = 0; i < kClasses; ++i) total += std::exp(double{x[i]});
    const double log_sum = std::log(total);
    double loss = 0;
    for (int64_t i = 0; i < kClasses; ++i) {
      const double wanted =
          double{kSmoothing} / kClasses + (i == targets[row] ? 1 - kSmoothing : 0);
      const double softmax = std::exp(x[i] - log_sum);
      loss -= wanted * std::log(softmax);
      results.gradient[row * kClasses + i] = static_cast<float>(
          kGradScale * weights[row] * (softmax - wanted + 2 * kZLoss * log_sum * softmax));
    }
    results.row_losses[row] = static_cast<float>(loss);
    results.loss += loss;
    results.z += log_sum * log_sum;
  }
  return results;
}

TEST_CASE("label smoothing, z-loss and row weights follow their definitions, in any parts") {
  Device device(cpu::make_backend(2));
  const std::vector<int32_t> target_values{50, -100, 0, 20};
  const Values weight_values{2, 1, -0.5F, 0};
  Values values = seeded_values(kRows * kClasses, 1);
  for (float& value : values) value *= 6;
  const Results expected = by_definition(values, target_values, weight_values);
  for (const int64_t parts : {1, 3}) {
    INFO(parts, " parts");
    Rig rig(device, DType::F32, {});
    const Tensor logits = upload(device, values, DType::F32, {kRows, kClasses});
    const Tensor targets = integers(rig, target_values);
    const Tensor weights = filled(rig, weight_values);
    const Tensor log_sums = device.empty(DType::F32, {parts, kRows});
    const Tensor by_part = rig.constant(DType::F32, {parts, kRows});
    const Tensor row_losses = device.empty(DType::F32, {kRows});
    const Tensor sums = device.zeros(DType::F64, {2});
    const int64_t cols = kClasses / parts;
    const auto slice = [&](int64_t part) { return logits.matrix().col_range(part * cols, cols); };
    for (int64_t part = 0; part < parts; ++part)
      device.launch(LogSumExp{slice(part), floats(log_sums.rows(part, 1))});
    for (int64_t part = 0; part < parts; ++part) {
      device.launch(CrossEntropy{slice(part), targets.data<int32_t>(), doubles(sums), true,
                                 kGradScale, parts > 1 ? log_sums.matrix() : Matrix{}, part * cols,
                                 kSmoothing, kClasses, kZLoss, doubles(sums) + 1, floats(weights),
                                 floats(by_part.rows(part, 1))});
    }
    device.launch(ColumnSum{by_part.matrix(), floats(row_losses)});
    CHECK(relative_error(download(device, logits), expected.gradient) < 1e-6);
    CHECK(relative_error(download(device, row_losses), expected.row_losses) < 1e-6);
    CHECK(download(device, sums)[0] == doctest::Approx(expected.loss).epsilon(1e-6));
    CHECK(download(device, sums)[1] == doctest::Approx(expected.z).epsilon(1e-6));
  }
}

TEST_CASE("a sum over targets skips masked rows, whatever they hold") {
  Device device(cpu::make_backend(1));
  Rig rig(device, DType::F32, {});
  const Tensor in = upload(device, {1, 2, NAN, INFINITY, 4, 8}, DType::F32, {3, 2});
  const Tensor targets = integers(rig, {0, -1, 7});
  const Tensor grad = rig.constant(DType::F32, {3, 2});
  const Tensor sum = device.zeros(DType::F64, {1});
  device.launch(TargetSum{in.matrix(), targets.data<int32_t>(), doubles(sum), grad.matrix(), 3});
  device.launch(TargetSum{in.matrix(), targets.data<int32_t>(), doubles(sum)});
  CHECK(download(device, sum) == Values{30});
  CHECK(download(device, grad) == Values{3, 3, 0, 0, 3, 3});
}

}  // namespace
}  // namespace trainer::testing
