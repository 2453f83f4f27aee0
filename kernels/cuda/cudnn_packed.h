#pragma once

#include "kernels/cuda/cudnn_attention.h"

namespace trainer::kernels::cuda {

/// Runs a packed call on cuDNN: its backward pass or, without `grad_out`, its forward pass.
void attend_packed(CudnnAttention& cudnn, const AttentionBackward& call, Queue queue);

}  // namespace trainer::kernels::cuda
