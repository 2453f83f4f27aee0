#include "framework/selftest/moe_miniatures.h"

#include <algorithm>

namespace trainer::selftest {
namespace {

using namespace kernels;

constexpr int64_t kSamples = 3;
constexpr int64_t kWidestRow = 520;
constexpr float kPositive = 0.5F;

int64_t rows_for(const Operands& on) { return 40 + 8 * int64_t{on.multiprocessors}; }

/// About `most` columns at most, and no better aligned than `cols`.
int64_t narrowed(int64_t cols, int64_t most) { return std::min(cols, most + cols % 8); }

/// The sorted weights are compared, and they show a wrong pick or a wrong order.
Routing route(Routing routing, DType dtype, Operands& on) {
  const int64_t tokens = routing.tokens = rows_for(on);
  const int64_t picks = tokens * routing.top_k;
  const auto scratch = [&](int64_t count) {
    return on.input(DType::F32, 1, count).row<int32_t>(0);
  };
  routing.probabilities = on.output(DType::F32, tokens, routing.experts).row<float>(0);
  routing.picks = scratch(picks);
  routing.rows = scratch(picks);
  routing.offsets = scratch(routing.experts + 1);
  routing.row_tokens = scratch(picks);
  routing.row_weights = on.output(DType::F32, 1, picks).row<float>(0);
  on.device.launch(Route{on.input(dtype, tokens, routing.experts), routing});
  return routing;
}

SampleBounds bounds_like(const SampleBounds& samples, Operands& on) {
  const auto end = static_cast<int32_t>(rows_for(on) - 2);
  if (samples.starts) return {.count = kSamples, .starts = on.integers({0, 7, 7, end})};
  return {.count = kSamples, .length = ceil_div(end, kSamples), .end = end};
}

}  // namespace

void launch_moe(const Route& call, Operands& on) { route(call.routing, call.logits.dtype, on); }

void launch_moe(RouteBackward call, Operands& on) {
  const Routing& routing = call.routing = route(call.routing, call.grad_logits.dtype, on);
  call.grad_row_weights = on.input(DType::F32, routing.tokens, routing.top_k).row<float>(0);
  call.grad_logits = on.output(call.grad_logits.dtype, routing.tokens, routing.experts);
  call.samples = bounds_like(call.samples, on);
  call.balance_scale = static_cast<float>(routing.experts);  // so that both terms show
  if (call.sums)
    call.sums = on.input(DType::F64, kSamples, 2 * routing.experts, kPositive).row<double>(0);
  on.device.launch(call);
}

void launch_moe(RouterSums call, Operands& on) {
  call.routing = route(call.routing, DType::F32, on);
  call.samples = bounds_like(call.samples, on);
  call.sums = on.output(DType::F64, kSamples, 2 * call.routing.experts).row<double>(0);
  if (call.load) call.load = on.output(DType::F64, 1, call.routing.experts).row<double>(0);
  on.device.launch(call);
}

void launch_moe(BalanceLoss call, Operands& on) {
  call.samples = kSamples;
  call.sums = on.input(DType::F64, kSamples, 2 * call.experts, kPositive).row<double>(0);
  call.loss_sum = on.output(DType::F64, 1, 1, kPositive).row<double>(0);
  on.device.launch(call);
}

void launch_moe(GroupedMatmul call, Operands& on) {
  const auto rows = static_cast<int32_t>(140 + rows_for(on));
  // More than one of the widest tiles, and more depth than all their stages hold.
  const int64_t a_cols = narrowed(call.a.cols, 272);
  const int64_t out_cols = narrowed(call.out.cols, 272);
  call.groups = 4;
  call.offsets = on.integers({0, 1, 1, 140, rows});
  call.a = on.input(call.a.dtype, rows, a_cols);
  const int64_t height = call.transpose_b ? out_cols : a_cols;
  const int64_t width = call.transpose_b ? a_cols : out_cols;
  call.group_stride = height * width;
  if (call.transpose_a) {
    call.b = on.input(call.b.dtype, rows, out_cols);
    call.out = on.output(call.out.dtype, call.groups * height, width).row_range(0, height);
  } else {
    call.b = on.input(call.b.dtype, call.groups * height, width).row_range(0, height);
    call.out = on.output(call.out.dtype, rows, out_cols);
  }
  on.device.launch(call);
}

void launch_moe(const WeightedSwiGlu& call, Operands& on) {
  const int64_t rows = rows_for(on);
  const int64_t cols = narrowed(call.out.cols, kWidestRow);
  on.device.launch(WeightedSwiGlu{on.input(call.in.dtype, rows, 2 * cols),
                                  on.output(call.out.dtype, rows, cols),
                                  on.input(DType::F32, 1, rows).row<float>(0)});
}

void launch_moe(const WeightedSwiGluBackward& call, Operands& on) {
  const int64_t rows = rows_for(on);
  const int64_t cols = narrowed(call.out.cols, kWidestRow);
  on.device.launch(WeightedSwiGluBackward{
      on.output(call.in.dtype, rows, 2 * cols), on.output(call.out.dtype, rows, cols),
      on.input(DType::F32, 1, rows).row<float>(0), on.output(DType::F32, 1, rows).row<float>(0)});
}

void launch_moe(const SumPicks& call, Operands& on) {
  const int64_t rows = rows_for(on);
  const int64_t cols = narrowed(call.out.cols, kWidestRow);
  on.device.launch(SumPicks{on.input(call.in.dtype, rows, cols),
                            on.output(call.out.dtype, rows, cols), on.ids(rows * call.top_k, rows),
                            call.top_k});
}

}  // namespace trainer::selftest
