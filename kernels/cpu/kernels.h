#pragma once

#include "kernels/cpu/backend.h"

namespace trainer::kernels::cpu {

class ThreadPool;

/// What a kernel runs on.
struct Team {
  int threads;
  InstructionSet isa;
  float* workspace;  ///< floats_per_thread(call) for each thread
  ThreadPool& pool;
};

void run(const Zero& call, const Team& team);
void run(const Convert& call, const Team& team);
void run(const Matmul& call, const Team& team);
void run(const ColumnSum& call, const Team& team);
void run(const Embedding& call, const Team& team);
void run(const EmbeddingBackward& call, const Team& team);
void run(const DropoutAdd& call, const Team& team);
void run(const Norm& call, const Team& team);
void apply_norm(const NormFactors& norm, const Matrix& in, const Matrix& out, const Team& team);
void run(const NormBackward& call, const Team& team);
void run(const Activation& call, const Team& team);
void run(const ActivationBackward& call, const Team& team);
void run(const RopeTable& call, const Team& team);
void run(const Rope& call, const Team& team);
void run(const Attention& call, const Team& team);
void run(const AttentionBackward& call, const Team& team);
void run(const CrossEntropy& call, const Team& team);
void run(const LogSumExp& call, const Team& team);
void run(const SumSquares& call, const Team& team);
void run(const NormScaledAdd& call, const Team& team);
void run(const AdamW& call, const Team& team);
void run(const Amax& call, const Team& team);
void run(const Fp8Cast& call, const Team& team);
void run(const Fp8BlockCast& call, const Team& team);
void run(const Fp8Transpose& call, const Team& team);
void run(const Fp8Update& call, const Team& team);
void run(const Rearrange& call, const Team& team);
void run(const ColumnNorm& call, const Team& team);
void run(const WeightNormBackward& call, const Team& team);
void run(const Ctc& call, const Team& team);
void run(const Multiply& call, const Team& team);
void run(const RowSum& call, const Team& team);
void run(const Softmax& call, const Team& team);
void run(const SoftmaxBackward& call, const Team& team);
void run(const TargetSum& call, const Team& team);
void run(const Nf4Dequantize& call, const Team& team);
void run(const Route& call, const Team& team);
void run(const RouteBackward& call, const Team& team);
void run(const RouterSums& call, const Team& team);
void run(const BalanceLoss& call, const Team& team);
void run(const GroupedMatmul& call, const Team& team);
void run(const WeightedSwiGlu& call, const Team& team);
void run(const WeightedSwiGluBackward& call, const Team& team);
void run(const SumPicks& call, const Team& team);

void multiply_block_scaled(Matmul call, const Team& team);

}  // namespace trainer::kernels::cpu
