// Chooses an attention implementation, and prepares what backward needs in either.

#include "kernels/cuda/attention.cuh"

namespace trainer::kernels::cuda {
namespace {

constexpr int kLanesPerQuery = 8;

__global__ void __launch_bounds__(kThreads)
    find_corrections(Attention call, Matrix grad_out, float* corrections) {
  const int64_t query = thread_in_grid() / kLanesPerQuery;
  const int64_t row = query / call.heads;
  const int64_t position = row % call.seq_len;
  const Head head{static_cast<int>(row / call.seq_len), static_cast<int>(query % call.heads)};
  const int part = lane() % kLanesPerQuery;
  const bool present = head.sample < call.batch;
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

}  // namespace

void run(const Attention& call, Queue queue) {
  if (call.out.count() == 0) return;
  if (suits_tensor_cores(call)) return attend_on_tensor_cores(call, queue);
  attend_in_fp32(call, queue);
}

void run(const AttentionBackward& call, Queue queue) {
  const Attention& forward = call.forward;
  if (forward.out.count() == 0) return;
  auto* corrections = static_cast<float*>(queue.workspace);
  const int64_t queries = forward.batch * forward.heads * forward.seq_len;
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
