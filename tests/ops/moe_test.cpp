#include <algorithm>

#include "kernels/cpu/backend.h"
#include "tests/ops/rig.h"
#include "tests/support/support.h"

namespace trainer::testing {
namespace {

TEST_CASE("a router picks distinct experts, NaN last and the lowest of equals first") {
  Device device(kernels::cpu::make_backend(1));
  const auto op =
      std::ranges::find(op_cases(), "experts, with logits that are not finite", &OpCase::name);
  REQUIRE(op != op_cases().end());
  const Outcome outcome = op->run(device, DType::F32);
  const Values& picks = outcome.outputs[0];
  CHECK(Values(picks.begin(), picks.begin() + 8) == Values{0, 1, 2, 0, 0, 1, 1, 3});

  const Values& rows = outcome.outputs[1];
  const Values& row_tokens = outcome.outputs[2];
  const Values& offsets = outcome.outputs[3];
  Values next = offsets;
  for (size_t pick = 0; pick < picks.size(); ++pick) {
    const size_t token = pick / 2;
    CHECK(rows[pick] == next.at(static_cast<size_t>(picks[pick]))++);
    CHECK(row_tokens.at(static_cast<size_t>(rows[pick])) == token);
  }
  CHECK(std::equal(offsets.begin() + 1, offsets.end(), next.begin()));
}

}  // namespace
}  // namespace trainer::testing
