// Chooses an attention implementation, and prepares what backward needs in either.

#include "kernels/cuda/attention.cuh"

namespace trainer::kernels::cuda {
namespace {

constexpr int kLanesPerQuery = 8;

__global__ void __launch_bounds__(kThreads)
    find_corrections(Attention call, Matrix grad_out, float* corrections) {
  const int64_t query = thread_in_grid() / kLanesPerQuery;
  const int64_t row = query / call.heads;
  const Head head{sequence_with(call, row), static_cast<int>(query % call.heads)};
  const int64_t position = row - head.sequence.first_row;
  const int part = lane() % kLanesPerQuery;
  const bool present = row < call.q.rows;
  float sum = 0.0F;
  for (int col = part * kPack; present && col < call.head_dim; col += kLanesPerQuery * kPack) {
    sum += total(load(head.in(call.out, call), position, col) *
                 load(head.in(grad_out, call), position, col));
  }
  sum = across_lanes<kLanesPerQuery>(sum, Plus{});
  if (present && part == 0) corrections[head.first_query(call) + position] = sum;
}

bool suits_tensor_cores(const Attention& call) {
  return call.q.dtype == DType::BF16 && call.head_dim % kPack == 0 &&
         call.head_dim <= kWidestTensorCoreHead && has_aligned_rows(call.q) &&
         has_aligned_rows(call.k) && has_aligned_rows(call.v) && has_aligned_rows(call.out);
}

/// Short samples would leave most of its tiles of 128 rows empty.
bool suits_wgmma(const Attention& call, Queue queue) {
  return queue.capability == 90 && call.seq_len > 64;
}

/// Each head of `out` is the sum of `splits` neighbouring heads of `parts`.
__global__ void __launch_bounds__(kThreads)
    add_splits(Matrix parts, Matrix out, int64_t head_dim, int splits) {
  const int64_t row = thread_in_grid() * kPack / out.cols;
  const int64_t col = thread_in_grid() * kPack % out.cols;
  if (row >= out.rows) return;
  const int64_t first = col / head_dim * head_dim * splits + col % head_dim;
  Pack sum{};
  for (int split = 0; split < splits; ++split)
    sum = sum + WholePacks::load(parts, row, first + split * head_dim);
  WholePacks::store(out, row, col, sum);
}

void attend_on_tensor_cores(const AttentionBackward& call, const float* corrections, Queue queue) {
  const Attention& forward = call.forward;
  const auto splits = static_cast<int>(key_gradient_splits(forward));
  AttentionBackward split = call;
  if (splits > 1) {
    const int64_t cols = splits * call.grad_k.cols;
    const Matrix both{static_cast<std::byte*>(queue.workspace) + correction_bytes(forward),
                      DType::BF16, call.grad_k.rows, 2 * cols, 2 * cols};
    split.grad_k = both.col_range(0, cols);
    split.grad_v = both.col_range(cols, cols);
  }
  suits_wgmma(forward, queue) ? attend_with_wgmma(split, corrections, splits, queue)
                              : attend_with_mma(split, corrections, splits, queue);
  if (splits == 1) return;
  const Grid grid{ceil_div(call.grad_k.count() / kPack, kThreads)};
  launch(add_splits, grid, queue, split.grad_k, call.grad_k, forward.head_dim, splits);
  launch(add_splits, grid, queue, split.grad_v, call.grad_v, forward.head_dim, splits);
}

}  // namespace

void run(const Attention& call, Queue queue) {
  if (call.out.count() == 0) return;
  if (!suits_tensor_cores(call)) return attend_in_fp32(call, queue);
  suits_wgmma(call, queue) ? attend_with_wgmma(call, queue) : attend_with_mma(call, queue);
}

void run(const AttentionBackward& call, Queue queue) {
  const Attention& forward = call.forward;
  if (forward.out.count() == 0) return;
  auto* corrections = static_cast<float*>(queue.workspace);
  const int64_t queries = forward.q.rows * forward.heads;
  launch(find_corrections, {ceil_div(queries * kLanesPerQuery, kThreads)}, queue, forward,
         call.grad_out, corrections);
  if (suits_tensor_cores(forward) && has_aligned_rows(call.grad_out) &&
      has_aligned_rows(call.grad_q) && has_aligned_rows(call.grad_k) &&
      has_aligned_rows(call.grad_v)) {
    return attend_on_tensor_cores(call, corrections, queue);
  }
  attend_in_fp32(call, corrections, queue);
}

}  // namespace trainer::kernels::cuda
