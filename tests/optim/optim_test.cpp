#include <numeric>

#include "framework/optim/adamw.h"
#include "kernels/cpu/backend.h"
#include "tests/support/support.h"

namespace trainer::testing {
namespace {

using doctest::Approx;

TEST_CASE("a warm-up fraction replaces the warm-up steps, rounded up") {
  const optim::Options options{.lr = 8, .warmup_steps = 50, .warmup_fraction = 0.035};
  CHECK(options.lr_at(1, 100) == Approx(2));
  CHECK(options.lr_at(4, 100) == Approx(8));
}

TEST_CASE("schedules warm up, then fall to min_lr as the last step ends") {
  using optim::Schedule;
  const auto rates = [](Schedule schedule, const std::vector<double>& expected) {
    const optim::Options options{.lr = 10, .schedule = schedule, .warmup_steps = 20, .min_lr = 2};
    const Shape steps{1, 20, 41, 81, 91, 101};
    for (size_t i = 0; i < steps.size(); ++i)
      CHECK(options.lr_at(steps[i], 100) == Approx(expected[i]));
  };
  rates(Schedule::Constant, {0.5, 10, 10, 10, 10, 10});
  rates(Schedule::Linear, {0.5, 10, 8, 4, 3, 2});
  rates(Schedule::Wsd, {0.5, 10, 10, 10, 6, 2});
  rates(Schedule::Cosine, {0.5, 10, 8.828427, 3.171573, 2.304482, 2});
}

TEST_CASE("AdamW clips, decays only matrices, and leaves everything alone after a bad gradient") {
  Device device(kernels::cpu::make_backend(1));
  nn::Parameter matrix({{"matrix", {1, 1}}}, nn::Parameter::Precision::Full);
  nn::Parameter vector({{"vector", {1}}}, nn::Parameter::Precision::Full);
  optim::AdamW adamw({.eps = 0.2, .weight_decay = 0.5}, 1.0, {&matrix, &vector}, device);
  const auto step = [&](float first, float second) {
    *matrix.grad(device).data<float>() = first;
    *vector.grad(device).data<float>() = second;
    const Tensor squares = device.zeros(DType::F64, {1});
    adamw.add_grad_squares(squares);
    adamw.update(1, 0.1, squares);
  };
  float& decayed = *matrix.master(device).data<float>() = 2;
  float& plain = *vector.master(device).data<float>() = 2;
  step(INFINITY, 1);
  step(1, NAN);
  step(3, -4);  // clipped to 0.6 and -0.8
  CHECK(decayed == Approx(2 * 0.95 - 0.1 * 0.6 / 0.8).epsilon(1e-6));
  CHECK(plain == Approx(2 + 0.1 * 0.8 / 1.0).epsilon(1e-6));
}

/// A parameter of ones, whose gradient is always 1.
struct Ones {
  Ones(const Shape& shape, const nn::StoragePolicy& storage_policy)
      : parameter({{"ones", shape}}, nn::Parameter::Precision::Activations) {
    parameter.set_storage_policy(storage_policy);
  }

  /// This rank's values after `steps` steps, each of which should take `lr` off them.
  std::vector<float> after(int64_t steps, double lr, uint64_t seed = 1) {
    const Tensor& master = parameter.master(device);
    const bool narrow = master.dtype() == DType::BF16;
    if (narrow) std::fill_n(master.data<Bf16>(), master.count(), Bf16::from(1));
    if (!narrow) std::fill_n(master.data<float>(), master.count(), 1);
    std::fill_n(parameter.grad(device).data<float>(), master.count(), 1);
    optim::AdamW adamw({.weight_decay = 0}, 0, {&parameter}, device, seed);
    for (int64_t step = 1; step <= steps; ++step)
      adamw.update(step, lr, device.zeros(DType::F64, {1}));
    std::vector<float> values(master.count());
    for (size_t i = 0; i < values.size(); ++i)
      values[i] = narrow ? master.data<Bf16>()[i].widen() : master.data<float>()[i];
    return values;
  }

  Device device{kernels::cpu::make_backend(1)};
  nn::Parameter parameter;
};

TEST_CASE("stochastic rounding is unbiased over all draws, and keeps what bf16 holds") {
  for (const float value : {1.0F, 1.001F, -0.3F, 1.99999F, 3e-20F}) {
    double sum = 0;
    for (uint32_t noise = 0; noise < 65536; ++noise)
      sum += Bf16::from(kernels::round_stochastically(value, noise)).widen();
    CHECK(sum / 65536 == value);
  }
  CHECK(kernels::round_stochastically(INFINITY, 65535) == INFINITY);
  CHECK(std::isnan(kernels::round_stochastically(float_from_bits(0x7FFFFFFFU), 65535)));
}

TEST_CASE("bf16 weights learn from updates that rounding to nearest would lose") {
  constexpr double kRate = 1e-4;
  REQUIRE(Bf16::from(1 - kRate).widen() == 1);
  const std::vector<float> values = Ones({64, 64}, {DType::BF16}).after(200, kRate);
  const double fall = 1 - std::accumulate(values.begin(), values.end(), 0.0) / (64 * 64);
  CHECK(std::abs(fall / (200 * kRate) - 1) < 0.03);
}

TEST_CASE("rounding depends on the seed and an element's place, and not on the layout") {
  const std::vector<float> whole = Ones({5, 12}, {DType::BF16}).after(4, 2e-3);
  CHECK(whole != Ones({5, 12}, {DType::BF16}).after(4, 2e-3, 2));
  // Rows 2 to 4, and the second half of each of three sections of their columns.
  Ones part({5, 12}, {DType::BF16});
  part.parameter.split(1, {1, 2}, {4, 4, 4});
  part.parameter.shard = {2, 3};
  std::vector<float> expected;
  for (size_t place = size_t{2} * 12; place < whole.size(); ++place) {
    if (place % 4 >= 2) expected.push_back(whole[place]);
  }
  CHECK(part.after(4, 2e-3) == expected);
}

TEST_CASE("state on the host takes the same steps, through two runs of device memory") {
  const Shape shape{2 * optim::AdamW::kRunElements / 1024 + 100, 1024};
  Ones offloaded(shape, {DType::BF16, true});
  CHECK((offloaded.after(1, 2e-3) == Ones(shape, {DType::BF16}).after(1, 2e-3)));
  CHECK(offloaded.device.device_pool().peak_usage()[Use::Staging] ==
        optim::AdamW::kRunElements * 2 * 3 * size_of(DType::BF16));
}

}  // namespace
}  // namespace trainer::testing
