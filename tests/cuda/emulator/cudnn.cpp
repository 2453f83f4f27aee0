// A stand-in for cuDNN's attention: our own kernels, in the workspace that cuDNN was promised.

#include <stdexcept>

#include "kernels/cuda/cudnn_attention.h"
#include "tests/cuda/emulator/broken.h"
#include "tests/cuda/emulator/emulator.h"
#include "tests/cuda/emulator/memory.h"

namespace trainer::kernels::cuda {
namespace {

class EmulatedCudnn final : public CudnnAttention {
 public:
  void forward(const Attention& call, Queue queue, int64_t workspace_bytes) override {
    check_workspace(queue, workspace_bytes);
    run(call, queue);
  }

  void backward(const AttentionBackward& call, Queue queue, int64_t workspace_bytes) override {
    if (call.forward.head_dim > 128 && queue.capability != 90)
      throw std::runtime_error("cuDNN's backward pass takes heads above 128 only on Hopper");
    check_workspace(queue, workspace_bytes);
    run(call, queue);
    if (emulator::is_broken("cudnn")) run(Convert{call.grad_k, call.grad_k, false, 0.9F}, queue);
  }

 private:
  static void check_workspace(Queue queue, int64_t bytes) {
    if (!emulator::is_allocated(emulator::Memory::Device, queue.workspace, bytes))
      emulator::fault("cuDNN's workspace reaches outside device memory");
  }
};

}  // namespace

std::unique_ptr<CudnnAttention> load_cudnn() {
  if (emulator::is_broken("cudnn-library")) throw std::runtime_error("cuDNN does not load");
  return std::make_unique<EmulatedCudnn>();
}

}  // namespace trainer::kernels::cuda
