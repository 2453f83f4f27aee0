#include "framework/tensor/autograd.h"
#include "tests/support/spy_backend.h"
#include "tests/support/support.h"

namespace trainer::testing {
namespace {

TEST_CASE("a box's runs are the longest contiguous ones") {
  const auto runs = [](const Box& outer, const Box& inner) {
    Shape all;
    for_each_run(outer, inner, [&](int64_t from, int64_t to, int64_t count) {
      all.insert(all.end(), {from, to, count});
    });
    return all;
  };
  const Box outer{{2, 0}, {4, 5}};
  CHECK(runs(outer, outer.rows(1, 2)) == Shape{5, 0, 10});
  CHECK(runs(outer, outer.intersect({{0, 3}, {4, 9}})) == Shape{3, 0, 2, 8, 2, 2});
  CHECK(runs(outer, outer.intersect({{6, 0}, {1, 5}})).empty());
}

TEST_CASE("utilisation rates each matmul against the peak of its own type") {
  const kernels::Flops work{.bf16 = 6, .fp8 = 8};
  CHECK(work.seconds_at({.bf16 = 2, .fp8 = 4}) == 5);
  CHECK(work.seconds_at({.fp32 = 1, .bf16 = 2}) == 0);
}

TEST_CASE("the tape frees what a node saved before the next one runs") {
  Device device(kernels::cpu::make_backend(1));
  Tape tape;
  Shape live;
  for (int node = 0; node < 3; ++node) {
    tape.record([&, saved = device.empty(DType::F32, {100})] {
      live.push_back(device.device_pool().live_bytes());
    });
  }
  tape.backward();
  CHECK(live == Shape{1200, 800, 400});
}

}  // namespace
}  // namespace trainer::testing
