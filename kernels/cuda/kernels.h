#pragma once

// The launcher of every kernel but Matmul, which has state of its own.

#include <cuda_runtime_api.h>

#include "kernels/api/cuda_workspace.h"

namespace trainer::kernels::cuda {

/// Where a kernel runs, and the scratch memory that `workspace_bytes` asked for.
struct Queue {
  cudaStream_t stream;
  void* workspace;
  int capability;  ///< Of the GPU, such as 90.
};

void run(const Zero& call, Queue queue);
void run(const Convert& call, Queue queue);
void run(const ColumnSum& call, Queue queue);
void run(const Embedding& call, Queue queue);
void run(const EmbeddingBackward& call, Queue queue);
void run(const DropoutAdd& call, Queue queue);
void run(const Norm& call, Queue queue);
void run(const NormBackward& call, Queue queue);
void run(const Activation& call, Queue queue);
void run(const ActivationBackward& call, Queue queue);
void run(const RopeTable& call, Queue queue);
void run(const Rope& call, Queue queue);
void run(const Attention& call, Queue queue);
void run(const AttentionBackward& call, Queue queue);
void run(const CrossEntropy& call, Queue queue);
void run(const LogSumExp& call, Queue queue);
void run(const SumSquares& call, Queue queue);
void run(const NormScaledAdd& call, Queue queue);
void run(const AdamW& call, Queue queue);
void run(const Amax& call, Queue queue);
void run(const Fp8Cast& call, Queue queue);
void run(const Fp8BlockCast& call, Queue queue);
void run(const Fp8Transpose& call, Queue queue);
void run(const Fp8Update& call, Queue queue);
void run(const Rearrange& call, Queue queue);
void run(const ColumnNorm& call, Queue queue);
void run(const WeightNormBackward& call, Queue queue);
void run(const Ctc& call, Queue queue);
void run(const Multiply& call, Queue queue);
void run(const RowSum& call, Queue queue);
void run(const Softmax& call, Queue queue);
void run(const SoftmaxBackward& call, Queue queue);
void run(const TargetSum& call, Queue queue);
void run(const Nf4Dequantize& call, Queue queue);
void run(const Route& call, Queue queue);
void run(const RouteBackward& call, Queue queue);
void run(const RouterSums& call, Queue queue);
void run(const BalanceLoss& call, Queue queue);
void run(const GroupedMatmul& call, Queue queue);
void run(const WeightedSwiGlu& call, Queue queue);
void run(const WeightedSwiGluBackward& call, Queue queue);
void run(const SumPicks& call, Queue queue);

/// A Convert that only copies.
void copy_elements(const Convert& call, Queue queue);

/// Whether every row starts on a 16-byte boundary.
inline bool has_aligned_rows(const Matrix& matrix) {
  return reinterpret_cast<uintptr_t>(matrix.data) % 16 == 0 &&
         matrix.stride * size_of(matrix.dtype) % 16 == 0;
}

}  // namespace trainer::kernels::cuda
