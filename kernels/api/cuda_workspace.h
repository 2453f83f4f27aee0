#pragma once

// Scratch memory of the CUDA kernels: a function of shapes alone, known without a GPU.

#include <algorithm>

#include "kernels/api/cudnn_plan.h"
#include "kernels/api/kernels.h"

namespace trainer::kernels::cuda {

/// The end of a matmul's workspace, which holds aligned copies of its scales.
constexpr int64_t kScaleBytes = 256;

/// cuBLASLt's fastest kernels on Hopper want 32 MiB, which a small matmul cannot put to use.
inline int64_t workspace_bytes(const Matmul& call) {
  const bool large = call.out.count() * call.inner() >= int64_t{1} << 26;
  return (int64_t{large ? 32 : 1} << 20) + kScaleBytes;
}

/// Sums down columns are taken over this many strips of rows, and then over the strips.
inline int64_t strips_of(const Matrix& in) { return std::min<int64_t>(ceil_div(in.rows, 64), 128); }

inline int64_t workspace_bytes(const ColumnSum& call) {
  return strips_of(call.in) * call.in.cols * size_of(DType::F32);
}

/// A norm's backward pass makes its input gradient in the same blocks, so it wants more of them.
inline int64_t strips_of(const NormBackward& call) {
  return std::min<int64_t>(ceil_div(call.in.rows, 16), 1024);
}

/// Strip sums for the weight, then for the bias.
inline int64_t workspace_bytes(const NormBackward& call) {
  return 2 * strips_of(call) * call.in.cols * size_of(DType::F32);
}

/// Two F64 sums for each column of each strip.
inline int64_t workspace_bytes(const ColumnNorm& call) {
  return 2 * strips_of(call.in) * call.in.cols * size_of(DType::F64);
}

inline int64_t workspace_bytes(const WeightNormBackward& call) {
  return workspace_bytes(ColumnNorm{.in = call.in});
}

/// Each row's gradient, summed with its repeats nearby, and then each row's id.
inline int64_t workspace_bytes(const EmbeddingBackward& call) {
  return call.grad_out.rows * (call.grad_out.cols + 1) * size_of(DType::F32);
}

inline int64_t workspace_bytes(const Attention& call) {
  if (!suits_cudnn(call)) return 0;
  return call.cu_seqlens ? CudnnPacking(call).forward_workspace() : kCudnnBaseBytes;
}

/// For each query, its output times that output's gradient.
inline int64_t correction_bytes(const Attention& call) {
  return round_up(call.q.rows * call.heads * size_of(DType::F32), 16);
}

/// The rows that a packed call's split gradients of k and v may fill: enough for 256 tiles of 128
/// keys. It never shrinks as a call grows, so the largest call's workspace serves every other.
inline int64_t packed_split_rows(const Attention& call) {
  const int64_t group = call.heads / call.kv_heads;
  if (call.q.dtype != DType::BF16 || call.seq_len <= 128 || group == 1) return 0;
  return std::min(group * call.q.rows, int64_t{256} * 128 / call.kv_heads);
}

/// Into how many parts the query heads of each key-value head are split for the gradients of k and
/// v, so that there are enough tiles of 128 keys to fill a GPU evenly.
inline int64_t key_gradient_splits(const Attention& call) {
  const int64_t group = call.heads / call.kv_heads;
  if (call.cu_seqlens) {
    int64_t splits = group;
    while (splits > 1 && (group % splits != 0 || splits * call.q.rows > packed_split_rows(call)))
      --splits;
    return splits;
  }
  const int64_t tiles = call.batch * call.kv_heads * ceil_div(call.seq_len, 128);
  int64_t splits = 1;
  while (splits < group && (group % splits != 0 || tiles * splits < 256)) ++splits;
  return call.q.dtype == DType::BF16 && call.seq_len > 128 ? splits : 1;
}

/// An unpacked call gets no less than any packed call with no more rows and no longer sequences.
inline int64_t workspace_bytes(const AttentionBackward& call) {
  const Attention& forward = call.forward;
  const auto with_split_rows = [&](int64_t rows) {
    return correction_bytes(forward) + 2 * rows * call.grad_k.cols * size_of(DType::BF16);
  };
  const int64_t packed = with_split_rows(packed_split_rows(forward));
  if (const auto bytes = cudnn_backward_bytes(forward)) return std::max(packed, *bytes);
  const int64_t splits = key_gradient_splits(forward);
  return std::max(packed, with_split_rows(splits > 1 ? splits * call.grad_k.rows : 0));
}

/// The amax of each row, and then of each column.
inline int64_t workspace_bytes(const Fp8BlockCast& call) {
  return call.block == ScaleBlock::Row ? (call.rows() + call.cols()) * size_of(DType::F32) : 0;
}

/// Each row's loss, and then its term of the z-loss.
inline int64_t workspace_bytes(const CrossEntropy& call) {
  return (call.z_loss_sum ? 2 : 1) * call.logits.rows * size_of(DType::F64);
}

/// Each row's sum.
inline int64_t workspace_bytes(const TargetSum& call) { return call.in.rows * size_of(DType::F64); }

/// Elements of a tensor that one block of SumSquares or AdamW covers.
constexpr int64_t kChunk = 16384;

/// Each chunk's sum.
inline int64_t workspace_bytes(const SumSquares& call) {
  int64_t chunks = 0;
  for (const FloatArray& array : call.arrays) chunks += ceil_div(array.count, kChunk);
  return chunks * size_of(DType::F64);
}

/// Picks that one block of the router's counting sort covers.
constexpr int kSortChunk = 256;

inline int64_t sort_chunks(const Routing& routing) {
  return ceil_div(routing.tokens * routing.top_k, kSortChunk);
}

/// Each expert's picks in each chunk.
inline int64_t workspace_bytes(const Route& call) {
  return call.routing.experts * sort_chunks(call.routing) * size_of(DType::I32);
}

/// RouterSums first sums tiles of this many tokens, whatever samples they belong to.
constexpr int kRouterTile = 64;

/// Each whole tile's picks and probabilities.
inline int64_t workspace_bytes(const RouterSums& call) {
  return call.routing.tokens / kRouterTile * 2 * call.routing.experts * size_of(DType::F64);
}

template <class Call>
int64_t workspace_bytes(const Call& /*call*/) {
  return 0;
}

}  // namespace trainer::kernels::cuda
