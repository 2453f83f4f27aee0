// Translates a packed call into cuDNN's ragged layout, in the workspace that CudnnPacking lays out.

#include <utility>

#include "kernels/cuda/attention.cuh"
#include "kernels/cuda/cudnn_packed.h"

namespace trainer::kernels::cuda {
namespace {

struct Strides {
  int64_t of[kCudnnOperands];
};

/// A thread takes one sequence of the graph, or the end of the last.
__global__ void __launch_bounds__(kThreads)
    index_sequences(CudnnCall call, Strides strides, int64_t sequences, int64_t offsets_stride) {
  const int64_t index = thread_in_grid();
  if (index > sequences) return;
  const auto start = [&](int64_t at) {
    return call.forward.cu_seqlens[lesser(at, call.forward.batch)];
  };
  if (index < sequences) call.lengths[index] = start(index + 1) - start(index);
#pragma unroll
  for (int operand = 0; operand < kCudnnOperands; ++operand)
    call.offsets[operand * offsets_stride + index] = start(index) * strides.of[operand];
}

/// Copies between the call's log_sum_exp and `by_row`, which is [row][head].
__global__ void __launch_bounds__(kThreads)
    reorder_log_sums(Attention call, float* by_row, bool to_cudnn) {
  const int64_t row = thread_in_grid() / call.heads;
  if (row >= call.q.rows) return;
  const Head head{sequence_with(call, row), static_cast<int>(thread_in_grid() % call.heads)};
  float& own = call.log_sum_exp[head.first_query(call) + row - head.sequence.first_row];
  float& theirs = by_row[thread_in_grid()];
  (to_cudnn ? theirs : own) = to_cudnn ? own : theirs;
}

}  // namespace

void attend_packed(CudnnAttention& cudnn, const AttentionBackward& call, Queue queue) {
  // Elsewhere cuDNN starts blocks, and takes memory, as if every sequence were the longest.
  if (queue.capability / 10 != 9 && queue.capability / 10 != 10)
    throw std::runtime_error("cuDNN takes packed sequences only on Hopper and the B200");
  const Attention& forward = call.forward;
  const bool is_backward = static_cast<bool>(call.grad_out);
  const CudnnPacking packing(forward);
  auto* free = static_cast<std::byte*>(queue.workspace);
  const auto take = [&](int64_t bytes) -> void* { return std::exchange(free, free + bytes); };

  CudnnCall ragged{call};
  ragged.lengths = static_cast<int32_t*>(take(packing.index_bytes));
  ragged.offsets = reinterpret_cast<int64_t*>(ragged.lengths + packing.sequences);
  ragged.forward.log_sum_exp = static_cast<float*>(take(packing.log_sum_exp_bytes));
  const bool copies_keys = is_backward && packing.key_gradient_bytes > 0;
  if (copies_keys) {
    for (Matrix* grad : {&ragged.grad_k, &ragged.grad_v}) {
      grad->data = take(packing.key_gradient_bytes / 2);
      grad->stride = grad->cols;
    }
  }

  Strides strides{};
  std::ranges::transform(ragged.operands(), strides.of, &Matrix::stride);
  launch(index_sequences, {ceil_div(packing.sequences + 1, kThreads)}, queue, ragged, strides,
         packing.sequences, packing.offsets_stride());
  const Grid queries{ceil_div(forward.q.rows * forward.heads, kThreads)};
  if (is_backward)
    launch(reorder_log_sums, queries, queue, forward, ragged.forward.log_sum_exp, true);
  cudnn.run(ragged, {queue.stream, free, queue.capability},
            kCudnnBaseBytes + (is_backward ? packing.backward_bytes : 0));
  if (!is_backward)
    launch(reorder_log_sums, queries, queue, forward, ragged.forward.log_sum_exp, false);
  if (!copies_keys) return;
  run(Convert{ragged.grad_k, call.grad_k}, queue);
  run(Convert{ragged.grad_v, call.grad_v}, queue);
}

}  // namespace trainer::kernels::cuda
