#include "framework/selftest/known_answers.h"

#include <algorithm>
#include <cmath>

#include <fmt/core.h>

#include "framework/selftest/miniatures.h"
#include "framework/selftest/variants.h"

namespace trainer::selftest {
namespace {

using Output = Operands::Output;

/// A false alarm would stop a sound job, so these are several times the honest differences: those
/// of bf16 rounding, and of the narrow sums of FP8 tensor cores. An FP8 code may be its neighbour.
float allowed_error(DType dtype, float expected, float largest) {
  if (is_fp8(dtype)) return 0.3F * std::fabs(expected) + largest / 1024;
  return largest / (dtype == DType::BF16 ? 32.0F : 256.0F);
}

std::optional<std::string> compare(const Output& actual, const Output& expected) {
  float largest = 1e-3F;
  for (const float value : expected.values) largest = std::max(largest, std::fabs(value));
  for (size_t i = 0; i < actual.values.size(); ++i) {
    const float error = std::fabs(actual.values[i] - expected.values[i]);
    if (error <= allowed_error(expected.dtype, expected.values[i], largest)) continue;
    return fmt::format("gives {:.5g} where the CPU gives {:.5g}", actual.values[i],
                       expected.values[i]);
  }
  return std::nullopt;
}

}  // namespace

void KnownAnswerTest::add(const kernels::Kernel& call) {
  calls_.try_emplace(variant_of(call), call);
}

std::optional<std::string> KnownAnswerTest::find_mismatch(Device& device, Device& cpu) const {
  for (const auto& [variant, call] : calls_) {
    const auto outputs_on = [&, &kernel = call](Device& where) {
      Operands operands(where, device.info().multiprocessors);
      launch_miniature(kernel, operands);
      return operands.read_outputs();
    };
    const std::vector<Output> actual = outputs_on(device);
    const std::vector<Output> expected = outputs_on(cpu);
    for (size_t i = 0; i < actual.size(); ++i) {
      if (const auto difference = compare(actual[i], expected[i]))
        return fmt::format("{} {}", variant, *difference);
    }
  }
  return std::nullopt;
}

}  // namespace trainer::selftest
