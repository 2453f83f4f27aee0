#include <numeric>

#include "kernels/cpu/backend.h"
#include "tests/ops/rig.h"
#include "tests/support/support.h"

namespace trainer::testing {
namespace {

using kernels::cpu::InstructionSet;

void check_close(const Outcome& actual, const Outcome& expected, double tolerance) {
  CHECK(actual.loss == doctest::Approx(expected.loss).epsilon(tolerance));
  for (size_t i = 0; i < expected.outputs.size(); ++i) {
    CHECK(relative_error(actual.outputs[i], expected.outputs[i]) <= tolerance);
  }
  for (size_t i = 0; i < expected.gradients.size(); ++i) {
    CHECK(relative_error(actual.gradients[i], expected.gradients[i]) <= tolerance);
  }
}

TEST_CASE("every op's gradient matches central differences") {
  Device device(kernels::cpu::make_backend(1));
  constexpr float kStep = 1.0F / 128;
  for (const OpCase& op : op_cases()) {
    const Outcome outcome = op.run(device, DType::F32);
    for (size_t leaf = 0; leaf < outcome.gradients.size(); ++leaf) {
      INFO(op.name, ", leaf ", leaf);
      const Values& gradient = outcome.gradients[leaf];
      const double length =
          std::sqrt(std::inner_product(gradient.begin(), gradient.end(), gradient.begin(), 0.0));
      for (uint64_t seed = 50; seed < 54; ++seed) {
        const Values direction = seeded_values(std::ssize(gradient), seed);
        const auto objective = [&](float distance) {
          Nudge nudge{leaf, direction};
          for (float& delta : nudge.delta) delta *= distance;
          return op.run(device, DType::F32, nudge).objective;
        };
        const double measured = (objective(kStep) - objective(-kStep)) / (2 * kStep);
        const double claimed =
            std::inner_product(gradient.begin(), gradient.end(), direction.begin(), 0.0);
        CHECK(std::fabs(measured - claimed) <= 1e-3 * length + 1e-5);
      }
    }
  }
}

TEST_CASE("bf16 follows fp32") {
  Device device(kernels::cpu::make_backend(2));
  for (const OpCase& op : op_cases()) {
    INFO(op.name);
    check_close(op.run(device, DType::BF16), op.run(device, DType::F32), 2e-2);
  }
}

TEST_CASE("instruction sets and thread counts agree, and a call repeats exactly") {
  Device best(kernels::cpu::make_backend(1));
  for (const auto isa : {InstructionSet::Baseline, InstructionSet::Avx2, InstructionSet::Avx512}) {
    if (isa > kernels::cpu::best_instruction_set()) break;
    Device other(kernels::cpu::make_backend(3, isa));
    for (const OpCase& op : op_cases()) {
      INFO(op.name);
      const Outcome outcome = op.run(other, DType::F32);
      check_close(outcome, op.run(best, DType::F32), 1e-5);
      CHECK(outcome.gradients == op.run(other, DType::F32).gradients);
    }
    CHECK(other.device_pool().live_bytes() == 0);
  }
}

}  // namespace
}  // namespace trainer::testing
