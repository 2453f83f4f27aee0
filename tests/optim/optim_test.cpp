#include "framework/optim/adamw.h"
#include "kernels/cpu/backend.h"
#include "tests/support/support.h"

namespace trainer::testing {
namespace {

using doctest::Approx;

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

}  // namespace
}  // namespace trainer::testing
