// A stand-in for cuDNN's attention: our own kernels, in the workspace that cuDNN was promised.

#include <stdexcept>

#include "kernels/cuda/cudnn_attention.h"
#include "tests/cuda/emulator/broken.h"
#include "tests/cuda/emulator/emulator.h"
#include "tests/cuda/emulator/memory.h"
#include "tests/cuda/emulator/streams.h"

namespace trainer::kernels::cuda {
namespace {

/// The real library finds the sequences by these arrays alone.
void check_index(const CudnnCall& call) {
  const CudnnPacking packing(call.forward);
  int64_t row = 0;
  for (int64_t sequence = 0; sequence <= packing.sequences; ++sequence) {
    const int64_t* offset = call.offsets + sequence;
    for (const Matrix& operand : call.operands()) {
      if (*offset != row * operand.stride) emulator::fault("cuDNN was given a wrong offset");
      offset += packing.offsets_stride();
    }
    if (sequence == packing.sequences) break;
    const int length = sequence < call.forward.batch ? call.forward.sequence(sequence).length : 0;
    if (call.lengths[sequence] != length) emulator::fault("cuDNN was given a wrong length");
    row += length;
  }
}

/// Calls `visit` with each of the call's log-sum-exps, and its twin in the native layout.
template <class Visit>
void pair_log_sums(const Attention& call, float* native, Visit visit) {
  for (int64_t index = 0; index < call.batch; ++index) {
    const auto [first, length] = call.sequence(index);
    for (int64_t head = 0; head < call.heads; ++head) {
      for (int64_t row = first; row < first + length; ++row)
        visit(call.log_sum_exp[row * call.heads + head], *native++);
    }
  }
}

void run_natively(const AttentionBackward& call, Queue queue) {
  call.grad_out ? run(call, queue) : run(call.forward, queue);
}

void run_ragged(const CudnnCall& call, Queue queue) {
  AttentionBackward native = call;
  float* log_sums = native.forward.log_sum_exp = static_cast<float*>(queue.workspace);
  queue.workspace = log_sums + round_up(call.forward.q.rows * call.forward.heads, 64);
  emulator::enqueue(queue.stream, [=] {
    check_index(call);
    if (call.grad_out) pair_log_sums(call.forward, log_sums, [](float a, float& b) { b = a; });
  });
  run_natively(native, queue);
  if (call.grad_out) return;
  emulator::enqueue(queue.stream, [=] {
    pair_log_sums(call.forward, log_sums, [](float& a, float b) { a = b; });
  });
}

class EmulatedCudnn final : public CudnnAttention {
 public:
  void run(const CudnnCall& call, Queue queue, int64_t workspace_bytes) override {
    if (call.grad_out && call.forward.head_dim > 128 && queue.capability != 90)
      throw std::runtime_error("cuDNN's backward pass takes heads above 128 only on Hopper");
    if (!emulator::is_allocated(emulator::Memory::Device, queue.workspace, workspace_bytes))
      emulator::fault("cuDNN's workspace reaches outside device memory");
    call.forward.cu_seqlens ? run_ragged(call, queue) : run_natively(call, queue);
    // Only the last pass that runs here is wrong, so that no earlier fault hides a wrong gradient.
    if (emulator::is_broken("cudnn") && (call.grad_out || !cudnn_backward_bytes(call.forward))) {
      const Matrix spoiled = call.grad_out ? call.grad_k : call.forward.out;
      cuda::run(Convert{spoiled, spoiled, false, 0.9F}, queue);
    }
  }
};

}  // namespace

std::unique_ptr<CudnnAttention> load_cudnn() {
  if (emulator::is_broken("cudnn-library")) throw std::runtime_error("cuDNN does not load");
  return std::make_unique<EmulatedCudnn>();
}

}  // namespace trainer::kernels::cuda
