#pragma once

// Scratch memory of the CPU kernels: a function of shapes and threads, whatever the processor.

#include <algorithm>

#include "kernels/api/kernels.h"

namespace trainer::kernels::cpu {

constexpr int64_t kWidestTile = 32;  ///< Floats in a row of attention's widest register tile.

// A matmul packs a block of B for L2, and streams slabs of A past it.
constexpr int64_t kBlockSide = 384;  ///< At most.
constexpr int64_t kSlabRows = 48;
constexpr int64_t kSlabStride = kBlockSide + 16;
constexpr int64_t kTaskRows = 1056;

inline int64_t floats_per_thread(const Matmul& call) {
  const int64_t sums = call.out.dtype == DType::F32 ? 0 : std::min(call.out.rows, kTaskRows);
  return (kBlockSide + 1 + sums) * kBlockSide + kSlabRows * kSlabStride;
}

/// As for any number of rows, which under expert parallelism only the router decides.
inline int64_t floats_per_thread(const GroupedMatmul& call) {
  return floats_per_thread(Matmul{.out = {.dtype = call.out.dtype, .rows = kTaskRows}});
}

constexpr int64_t kQueryBlock = 32;  ///< At most.

/// K and V of one head, one block's scores, and its queries and outputs. Past keys are read where
/// they lie, by one query at a time.
inline int64_t floats_per_thread(const Attention& call) {
  const int64_t width = round_up(call.head_dim, kWidestTile);
  if (call.past > 0) return round_up(call.past + call.seq_len, kWidestTile) + 2 * width;
  return round_up(call.seq_len, kQueryBlock) * (2 * width + kQueryBlock) + 3 * kQueryBlock * width;
}

inline int64_t floats_per_thread(const AttentionBackward& call) {
  return 2 * floats_per_thread(call.forward);
}

/// Threads share out the rows, as they did when they wrote them, unless rows are few and long.
inline int64_t floats_per_thread(const ColumnSum& call) {
  return call.in.cols <= 16 * call.in.rows ? round_up(call.in.cols, kWidestTile) : 0;
}

inline int64_t floats_per_thread(const NormBackward& call) {
  return 2 * round_up(call.in.cols, kWidestTile);
}

/// One row's exponentials.
inline int64_t floats_per_thread(const CrossEntropy& call) {
  return round_up(call.logits.cols, kWidestTile);
}

template <class Call>
int64_t floats_per_thread(const Call& /*call*/) {
  return 0;
}

/// The CPU fuses nothing into a cast: it stores the values first.
inline int64_t workspace_bytes(const CastInput& in) {
  return in.fused == CastInput::Fused::Nothing ? 0
                                               : in.rows() * in.cols() * size_of(in.matrix.dtype);
}
inline int64_t workspace_bytes(const Amax& call, int /*threads*/) {
  return workspace_bytes(call.in);
}
inline int64_t workspace_bytes(const Fp8Cast& call, int /*threads*/) {
  return workspace_bytes(call.in);
}

/// Operands with block scales are widened to BF16 first, after the threads' own scratch memory.
inline int64_t workspace_bytes(const Matmul& call, int threads) {
  const int64_t widened = call.a_block == ScaleBlock::Tensor ? 0 : call.a.count() + call.b.count();
  return floats_per_thread(call) * threads * size_of(DType::F32) + widened * size_of(DType::BF16);
}

template <class Call>
int64_t workspace_bytes(const Call& call, int threads) {
  return floats_per_thread(call) * threads * size_of(DType::F32);
}

}  // namespace trainer::kernels::cpu
