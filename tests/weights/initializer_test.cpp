#include "framework/weights/initializer.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <utility>

#include "kernels/api/random.h"
#include "kernels/api/small_float.h"
#include "tests/support/support.h"
#include "tests/weights/fixtures.h"

namespace trainer::weights {
namespace {

using testing::read_box;

std::vector<float> normals(uint64_t seed, const std::string& name, int64_t count) {
  const auto source = make_initializer(seed, {{name, {count}, InitRule::normal(1)}}, 2);
  return read_box(*source, name, Box::full({count}));
}

double mean_product(const std::vector<float>& a, const std::vector<float>& b, size_t lag = 0) {
  double sum = 0;
  for (size_t i = lag; i < a.size(); ++i) sum += static_cast<double>(a[i]) * b[i - lag];
  return sum / static_cast<double>(a.size() - lag);
}

TEST_CASE("fresh weights are independent standard normals") {
  constexpr int64_t kCount = 1'000'000;
  constexpr double kNoise = 4e-3;  // four standard errors of a mean of unit variance
  const std::vector<float> values = normals(1, "w", kCount);
  std::array<double, 5> moments{};
  double beyond_three = 0;
  for (const double value : values) {
    double power = 1;
    for (double& moment : moments) moment += std::exchange(power, power * value) / kCount;
    beyond_three += std::abs(value) > 3 ? 1.0 / kCount : 0;
  }
  CHECK(std::abs(moments[1]) < kNoise);
  CHECK(std::abs(moments[2] - 1) < kNoise * std::sqrt(2));
  CHECK(std::abs(moments[3]) < kNoise * std::sqrt(15));
  CHECK(std::abs(moments[4] - 3) < kNoise * std::sqrt(96));
  CHECK(std::abs(beyond_three - 0.0027) < kNoise * std::sqrt(0.0027));
  for (size_t lag = 1; lag <= 4; ++lag) CHECK(std::abs(mean_product(values, values, lag)) < kNoise);
  CHECK(std::abs(mean_product(values, normals(2, "w", kCount))) < kNoise);
  CHECK(std::abs(mean_product(values, normals(1, "v", kCount))) < kNoise);
}

TEST_CASE("the series agree with Box and Muller's transform in double precision") {
  const std::vector<float> values = normals(7, "w", 40'000);
  double worst = 0;
  for (uint32_t i = 0; i < values.size(); i += 4) {
    const Random128 bits = philox(random_key(7, "w"), {i / 4, 0, 0, 0});
    const double uniform = (static_cast<float>(bits.x >> 1) + 0.5F) * 0x1p-31F;
    const double radius = std::sqrt(-2 * std::log(uniform));
    const double angle = ((static_cast<int32_t>(bits.y) >> 9) + 0.5) * std::numbers::pi * 0x1p-24;
    const uint32_t swapped = (bits.y >> 1) & 1;
    const double sign = (bits.y & 1) != 0 ? -1 : 1;
    worst = testing::worse(worst, std::abs(values[i + swapped] - sign * radius * std::cos(angle)));
    worst = testing::worse(worst, std::abs(values[i + 1 - swapped] - radius * std::sin(angle)));
  }
  CHECK(worst < 2e-6);
}

TEST_CASE("a seed's weights never change") {
  const Shape shape{1L << 20, 1L << 20};
  const auto source = make_initializer(1234, {{"lm_head.weight", shape, {0.5F, 0.02F}}}, 1);
  const auto bits_at = [&](int64_t row, int64_t column) {
    return bits_of(read_box(*source, "lm_head.weight", {{row, column}, {1, 1}}).front());
  };
  CHECK(bits_at(0, 0) == 1056834498U);
  CHECK(bits_at(0, 3) == 1056617514U);
  CHECK(bits_at(1L << 19, 1) == 1056587818U);  // beyond a 32-bit counter
}

TEST_CASE("an element is the same in any box, on any threads, and rounds to bf16") {
  const Shape shape{7, 11, 601};
  const std::vector<FreshTensor> tensors{{"w", shape, InitRule::normal(0.02)}};
  const std::vector<float> whole =
      read_box(*make_initializer(3, tensors, 1), "w", Box::full(shape));
  for (uint32_t trial = 0; trial < 60; ++trial) {
    Box box = Box::full(shape);
    for (uint32_t axis = 0; axis < shape.size(); ++axis) {
      const Random128 bits = philox(0, {trial, axis, 0, 0});
      if (bits.z % 3 == 0) continue;
      box.offset[axis] = bits.x % shape[axis];
      box.extent[axis] = bits.y % (shape[axis] - box.offset[axis] + 1);
    }
    const auto source = make_initializer(3, tensors, 1 + static_cast<int>(trial % 3));
    const std::vector<float> part = read_box(*source, "w", box);
    std::vector<Bf16> narrowed(part.size());
    source->read("w", box, DType::BF16, std::as_writable_bytes(std::span(narrowed)));
    int64_t wrong = 0;
    for_each_run(Box::full(shape), box, [&](int64_t from, int64_t to, int64_t count) {
      for (int64_t i = 0; i < count; ++i) {
        wrong += bits_of(part[to + i]) != bits_of(whole[from + i]) ||
                 narrowed[to + i].bits != Bf16::from(whole[from + i]).bits;
      }
    });
    CHECK_MESSAGE(wrong == 0, "trial ", trial);
  }
}

TEST_CASE("a constant is exact") {
  const auto source = make_initializer(3, {{"gain", {9000}, InitRule::constant(1)}}, 2);
  CHECK(read_box(*source, "gain", {{3}, {8990}}) == std::vector<float>(8990, 1.0F));
}

}  // namespace
}  // namespace trainer::weights
