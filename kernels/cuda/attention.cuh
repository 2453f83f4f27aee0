#pragma once

// What the two attention implementations share. In both, a block owns one tile of queries (or of
// keys) and streams the other side past it, so scores never leave the chip. Backward runs once for
// each side: that recomputes the scores, but leaves every gradient with a single writer.

#include "kernels/cuda/pack.cuh"

namespace trainer::kernels::cuda {

constexpr int kAttentionThreads = 128;
/// Where a running maximum starts. It is finite, since a query may see no key of its first tiles.
constexpr float kBelowAnyScore = -3e38F;

/// `corrections` has, like log_sum_exp, one entry per query: its output times that's gradient.
void attend_in_fp32(const Attention& call, Queue queue);
void attend_in_fp32(const AttentionBackward& call, const float* corrections, Queue queue);

constexpr int kWidestTensorCoreHead = 128;

/// These need BF16, 16-byte aligned heads, and at most kWidestTensorCoreHead columns in each.
void attend_on_tensor_cores(const Attention& call, Queue queue);
void attend_on_tensor_cores(const AttentionBackward& call, const float* corrections, Queue queue);

/// One head of one sample.
struct Head {
  /// Its seq_len x head_dim part of q, k, v, out or a gradient.
  __device__ __forceinline__ Matrix in(const Matrix& matrix, const Attention& call) const {
    return matrix.block(sample * call.seq_len, index * call.head_dim, call.seq_len, call.head_dim);
  }
  /// Its part of k or v, with the past rows.
  __device__ __forceinline__ Matrix in(const Matrix& matrix, const Attention& call,
                                       const Band& band) const {
    return matrix.block(int64_t{sample} * band.keys, index * call.head_dim, band.keys,
                        call.head_dim);
  }
  /// Where a query head starts in log_sum_exp and the corrections.
  __device__ __forceinline__ int64_t first_query(const Attention& call) const {
    return (sample * call.heads + index) * call.seq_len;
  }
  __device__ __forceinline__ Head key_head(const Attention& call) const {
    return {sample, index / static_cast<int>(call.heads / call.kv_heads)};
  }

  int sample, index;
};

/// The other side's rows that a block's own meet, from the start of a tile of `step`.
struct Streamed {
  __device__ __forceinline__ static Streamed keys(const Band& band, int first_query, int queries,
                                                  int step) {
    return {band.first_key(first_query) / step * step, band.end_key(first_query + queries - 1)};
  }
  __device__ __forceinline__ static Streamed queries(const Band& band, int first_key, int keys,
                                                     int step) {
    return {band.first_query(first_key) / step * step, band.end_query(first_key + keys - 1)};
  }

  int first, end;
};

/// A block's own tile. Those with the most work come first, so that the grid ends evenly.
struct OwnTile {
  static int64_t count(const Attention& call, int64_t heads, int rows) {
    return call.batch * heads * ceil_div(call.seq_len, rows);
  }
  __device__ __forceinline__ static OwnTile of_keys(const Attention& call, int rows) {
    return at(blockIdx.x, call, call.kv_heads, rows);
  }
  __device__ __forceinline__ static OwnTile of_queries(const Attention& call, int rows) {
    return at(gridDim.x - 1 - blockIdx.x, call, call.heads, rows);
  }
  __device__ __forceinline__ static OwnTile at(unsigned block, const Attention& call,
                                               int64_t head_count, int rows) {
    const auto index = static_cast<int>(block);
    const auto heads = static_cast<int>(head_count);
    const auto batch = static_cast<int>(call.batch);
    return {{index / heads % batch, index % heads}, index / heads / batch * rows};
  }

  Head head;
  int first;  ///< Its first row's position.
};

/// Dropout's verdict on a tile of scores, one bit each, drawn once by the whole block.
template <int Queries, int Keys>
struct KeptScores {
  static constexpr int kWords = Keys / 32;
  static_assert(Queries * kWords <= kAttentionThreads);

  __device__ __forceinline__ void draw(const Attention& call, Head head, int first_query,
                                       int first_key) {
    if (!call.dropout.active() || thread_in_block() >= Queries * kWords) return;
    const int query = thread_in_block() / kWords;
    const int word = thread_in_block() % kWords;
    const auto position = static_cast<uint32_t>(head.index * call.seq_len + first_query + query);
    uint32_t kept = 0;
#pragma unroll 1
    for (int key = 0; key < 32; key += Dropout::kGroup) {
      const Random128 bits =
          call.dropout.draw(head.sample, position, (first_key + 32 * word + key) / Dropout::kGroup);
#pragma unroll
      for (int i = 0; i < Dropout::kGroup; ++i) {
        kept |= (call.dropout.keeps(bits, i) ? 1U : 0U) << (key + i);
      }
    }
    words[query][word] = kept;
  }

  __device__ __forceinline__ bool keeps(int query, int key) const {
    return (words[query][key / 32] >> (key % 32) & 1U) != 0;
  }

  uint32_t words[Queries][kWords];
};

}  // namespace trainer::kernels::cuda
