// The primitives that reduce a row. A warp takes each row.

#include <cfloat>

#include "kernels/cuda/sums.cuh"

namespace trainer::kernels::cuda {
namespace {

template <class Visit>
__device__ __forceinline__ void for_own_packs(const Matrix& matrix, Visit visit) {
  for (int64_t col = lane() * kPack; col < matrix.cols; col += kWarp * kPack) visit(col);
}

/// The sum of a row of `in`, or of in * factor if that is present. The whole warp calls this.
__device__ __forceinline__ float row_sum(const Matrix& in, const Matrix& factor, int64_t row) {
  float sum = 0.0F;
  for_own_packs(in, [&](int64_t col) {
    const Pack value = load(in, row, col);
    sum += total(factor ? value * load(factor, row, col) : value);
  });
  return across_lanes(sum, Plus{});
}

__global__ void __launch_bounds__(kThreads) sum_rows(RowSum call) {
  const int64_t row = warp_in_grid();
  if (row >= call.in.rows) return;
  const float sum = row_sum(call.in, call.factor, row);
  if (lane() == 0) store(call.out, row, 0, Pack{{sum}});
}

__global__ void __launch_bounds__(kThreads) softmax_rows(Softmax call) {
  const int64_t row = warp_in_grid();
  if (row >= call.in.rows) return;
  float peak = -FLT_MAX;
  for_own_packs(call.in, [&](int64_t col) {
    peak = fmaxf(peak, fold(load(call.in, row, col, -kInfinity), Greatest{}));
  });
  peak = across_lanes(peak, Greatest{});
  const auto odds = [&](int64_t col) {
    const Pack value = load(call.in, row, col, -kInfinity);
    return pack_of([&](int i) { return fast_exp(value[i] - peak); });
  };
  float mass = 0.0F;
  for_own_packs(call.in, [&](int64_t col) { mass += total(odds(col)); });
  const float share = 1.0F / across_lanes(mass, Plus{});
  for_own_packs(call.in, [&](int64_t col) { store(call.out, row, col, odds(col) * share); });
}

__global__ void __launch_bounds__(kThreads) softmax_gradients(SoftmaxBackward call) {
  const int64_t row = warp_in_grid();
  if (row >= call.out.rows) return;
  const float mean = row_sum(call.out, call.grad_out, row);
  for_own_packs(call.out, [&](int64_t col) {
    const Pack out = load(call.out, row, col);
    const Pack grad = load(call.grad_out, row, col);
    store(call.grad_in, row, col, pack_of([&](int i) { return out[i] * (grad[i] - mean); }));
  });
}

__global__ void __launch_bounds__(kThreads) sum_target_rows(TargetSum call, double* sums) {
  const int64_t row = warp_in_grid();
  if (row >= call.in.rows) return;
  const bool counts = call.targets[row] >= 0;
  const float sum = counts ? row_sum(call.in, {}, row) : 0.0F;
  if (lane() == 0) sums[row] = sum;
  if (!call.grad) return;
  const Pack grad = pack_of([&](int /*i*/) { return counts ? call.grad_scale : 0.0F; });
  for_own_packs(call.grad, [&](int64_t col) { store(call.grad, row, col, grad); });
}

Grid warp_for_each_row(const Matrix& matrix) { return {ceil_div(matrix.rows, kWarps)}; }

}  // namespace

void run(const RowSum& call, Queue queue) {
  launch(sum_rows, warp_for_each_row(call.in), queue, call);
}

void run(const Softmax& call, Queue queue) {
  launch(softmax_rows, warp_for_each_row(call.in), queue, call);
}

void run(const SoftmaxBackward& call, Queue queue) {
  launch(softmax_gradients, warp_for_each_row(call.out), queue, call);
}

void run(const TargetSum& call, Queue queue) {
  auto* sums = static_cast<double*>(queue.workspace);
  launch(sum_target_rows, warp_for_each_row(call.in), queue, call, sums);
  add_terms(sums, call.in.rows, call.sum, queue);
}

}  // namespace trainer::kernels::cuda
