#include "kernels/cuda/sums.cuh"

namespace trainer::kernels::cuda {
namespace {

__global__ void __launch_bounds__(kThreads)
    add_terms_in_order(const double* terms, int64_t count, double* total) {
  double sum = 0.0;
#pragma unroll 8
  for (int64_t i = thread_in_block(); i < count; i += kThreads) sum += terms[i];
  sum = across_block(sum, Plus{}, shared<PerWarp<double>>());
  if (thread_in_block() == 0) *total += sum;
}

__global__ void __launch_bounds__(kThreads)
    add_parts_in_order(Matrix parts, float* out, bool accumulate) {
  const int64_t col = thread_in_grid();
  if (col >= parts.cols) return;
  float sum = 0.0F;
#pragma unroll 16
  for (int64_t row = 0; row < parts.rows; ++row) sum += parts.row<float>(row)[col];
  out[col] = accumulate ? out[col] + sum : sum;
}

__global__ void __launch_bounds__(kThreads) sum_strips(Matrix in, Matrix parts) {
  const Strip strip(parts);
  Pack sum{};
  for (int64_t row = strip.first_row; row < in.rows; row += strip.row_step) {
    sum = sum + load(in, row, strip.col);
  }
  strip.finish(sum, parts, shared<Strip::Scratch>());
}

/// A warp owns the table rows whose number is its own modulo `owners`, in one range of columns. It
/// reads every id and adds the gradients of its rows in order, so no two threads share a sum.
__global__ void __launch_bounds__(kThreads) scatter_rows(EmbeddingBackward call, uint32_t owners) {
  const auto owner = static_cast<uint32_t>(warp_in_grid() % owners);
  const int64_t first_col = warp_in_grid() / owners * Strip::kWidth;
  if (first_col >= call.grad_out.cols) return;
  const int64_t col = first_col + lane() * kPack;
  for (int64_t first = 0; first < call.grad_out.rows; first += kWarp) {
    const int64_t id =
        first + lane() < call.grad_out.rows ? call.ids[first + lane()] - call.first_id : -1;
    const bool owned = call.grad_table.has_row(id) && static_cast<uint32_t>(id) % owners == owner;
    for (unsigned found = __ballot_sync(kAllLanes, owned); found != 0; found &= found - 1) {
      const int64_t row = first + __ffs(static_cast<int>(found)) - 1;
      const int64_t target = call.ids[row] - call.first_id;
      store(call.grad_table, target, col,
            load(call.grad_table, target, col) + load(call.grad_out, row, col));
    }
  }
}

}  // namespace

void add_terms(const double* terms, int64_t count, double* total, Queue queue) {
  if (count == 0) return;
  launch(add_terms_in_order, {1, kThreads, sizeof(PerWarp<double>)}, queue, terms, count, total);
}

void add_parts(const Matrix& parts, float* out, bool accumulate, Queue queue) {
  launch(add_parts_in_order, {ceil_div(parts.cols, kThreads)}, queue, parts, out, accumulate);
}

void run(const ColumnSum& call, Queue queue) {
  const Matrix parts = parts_for(call.in, queue);
  launch(sum_strips, {Strip::blocks(parts), kThreads, sizeof(Strip::Scratch)}, queue, call.in,
         parts);
  add_parts(parts, call.out, call.accumulate, queue);
}

void run(const EmbeddingBackward& call, Queue queue) {
  const int64_t owners = std::min({call.grad_table.rows, call.grad_out.rows, int64_t{1024}});
  const int64_t warps = owners * ceil_div(call.grad_out.cols, Strip::kWidth);
  launch(scatter_rows, {ceil_div(warps, kWarps)}, queue, call, static_cast<uint32_t>(owners));
}

}  // namespace trainer::kernels::cuda
