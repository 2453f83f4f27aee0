#pragma once

#include <array>
#include <memory>
#include <string_view>

#include "kernels/cuda/kernels.h"

namespace trainer::kernels::cuda {

/// A forward pass or, with `grad_out`, a backward pass. If it is packed, its log_sum_exp is
/// [row][head], and it has these two arrays, in the sizes of its CudnnPacking.
struct CudnnCall : AttentionBackward {
  int32_t* lengths = nullptr;
  int64_t* offsets = nullptr;  ///< [operand][sequence], in elements, and then the last one's end.

  /// By CudnnOperand. The forward pass lacks the gradients.
  std::array<Matrix, kCudnnOperands> operands() const {
    const Matrix log_sum_exp{forward.log_sum_exp, DType::F32, forward.q.rows, forward.heads,
                             forward.heads};
    return {log_sum_exp, forward.q, forward.k, forward.v, forward.out,
            grad_out,    grad_q,    grad_k,    grad_v};
  }
};

/// cuDNN's fused attention. The first call of each shape compiles a kernel. A call throws if cuDNN
/// has no kernel for it, or wants more than `workspace_bytes`.
class CudnnAttention {
 public:
  virtual ~CudnnAttention() = default;

  virtual void run(const CudnnCall& call, Queue queue, int64_t workspace_bytes) = 0;
};

/// Throws if this build or this machine lacks cuDNN.
std::unique_ptr<CudnnAttention> load_cudnn();

/// Compiles the call's kernel for a GPU that need not be present, and returns the workspace that it
/// wants. `properties` is cuDNN's JSON description of that GPU.
int64_t cudnn_workspace_on(std::string_view properties, int capability, const CudnnCall& call);

}  // namespace trainer::kernels::cuda
