#include "kernels/cuda/dispatcher.h"

#include <stdexcept>

#include "kernels/cuda/cudnn_packed.h"

namespace trainer::kernels::cuda {
namespace {

/// The part of a call that starts at this sample and key-value head.
AttentionBackward slice_of(AttentionBackward call, const CudnnSlice& size, int64_t sample,
                           int64_t kv_head) {
  Attention& forward = call.forward;
  const int64_t group = forward.heads / forward.kv_heads;
  const auto narrow = [&](Matrix* matrix, int64_t width) {
    *matrix = matrix->block(sample * forward.seq_len, kv_head * width, size.batch * forward.seq_len,
                            size.kv_heads * width);
  };
  for (Matrix* matrix : {&forward.q, &forward.out, &call.grad_q, &call.grad_out})
    narrow(matrix, group * forward.head_dim);
  for (Matrix* matrix : {&forward.k, &forward.v, &call.grad_k, &call.grad_v})
    narrow(matrix, forward.head_dim);
  forward.log_sum_exp += (sample * forward.heads + kv_head * group) * forward.seq_len;
  forward.batch = size.batch;
  forward.kv_heads = size.kv_heads;
  forward.heads = size.kv_heads * group;
  return call;
}

}  // namespace

CudnnAttention& Dispatcher::cudnn() {
  if (!cudnn_) cudnn_ = load_cudnn();
  return *cudnn_;
}

void Dispatcher::dispatch(const Matmul& call, Queue queue) { multiplier_.multiply(call, queue); }

void Dispatcher::dispatch(const Attention& call, Queue queue) {
  if (!runs_on_cudnn(call)) return run(call, queue);
  if (call.cu_seqlens) return attend_packed(cudnn(), {call}, queue);
  cudnn().run({{call}}, queue, workspace_bytes(call));
}

void Dispatcher::dispatch(const AttentionBackward& call, Queue queue) {
  if (!runs_on_cudnn(call)) return run(call, queue);
  if (call.forward.cu_seqlens) return attend_packed(cudnn(), call, queue);
  const std::optional<CudnnSlice> size = CudnnSlice::of(call.forward);
  if (!size) throw std::logic_error("cuDNN was given a call that it cannot slice");
  for (int64_t sample = 0; sample < call.forward.batch; sample += size->batch) {
    for (int64_t kv_head = 0; kv_head < call.forward.kv_heads; kv_head += size->kv_heads)
      cudnn().run({slice_of(call, *size, sample, kv_head)}, queue, size->workspace_bytes);
  }
}

template <class Call>
void Dispatcher::dispatch(const Call& call, Queue queue) {
  run(call, queue);
}

void Dispatcher::launch(const Kernel& kernel, Queue queue) {
  std::visit([&](const auto& call) { dispatch(call, queue); }, kernel);
}

}  // namespace trainer::kernels::cuda
