#pragma once

// The kernels of attention. The rules in kernels.h hold for them.

#include <span>

#include "kernels/api/matrix.h"
#include "kernels/api/random.h"

namespace trainer::kernels {

/// Row p of the F32 `table` is cos(a) | sin(a), with a[i] = float(p) * frequencies[i] in fp32.
struct RopeTable {
  const float* frequencies;
  Matrix table;
};

/// Rotates each head (table.cols wide) of `x` in place, pairing element i with i + width / 2.
/// Row r has position positions[r] or, without them, r % seq_len.
struct Rope {
  Matrix x, table;
  int64_t seq_len;
  bool inverse = false;
  const int32_t* positions = nullptr;
};

/// The keys that a sample's queries see: those for which key - query is in [lowest, highest].
struct Band {
  int queries, keys, lowest, highest;

  TRAINER_SHARED bool has(int query, int key) const {
    return key - query >= lowest && key - query <= highest && key < keys;
  }
  TRAINER_SHARED int first_key(int query) const { return query + lowest > 0 ? query + lowest : 0; }
  TRAINER_SHARED int end_key(int query) const {
    return query + highest < keys ? query + highest + 1 : keys;
  }
  TRAINER_SHARED int first_query(int key) const { return key > highest ? key - highest : 0; }
  TRAINER_SHARED int end_query(int key) const {
    return key - lowest < queries ? key - lowest + 1 : queries;
  }
};

/// Which attention kernels a GPU may run. The CPU has only its own.
struct AttentionChoice {
  bool cudnn = false;
  bool deterministic = true;  ///< If not, cuDNN's backward pass may add floats atomically.
};

/// Attention with grouped queries, within each of `batch` sequences of seq_len rows. q and out are
/// heads * head_dim wide, k and v kv_heads * head_dim. Dropout's sample and position are those of
/// the query's row, plus head * dropout.seq_len on the position, and its feature is the key's index
/// in its sequence.
struct Attention {
  int64_t batch, seq_len, heads, kv_heads, head_dim;
  float scale;
  Matrix q, k, v, out;
  float* log_sum_exp;  ///< Written: [sequence][heads][its rows], of the scaled scores.
  Dropout dropout;
  bool causal = true;
  int64_t window = 0;  ///< A query sees only keys less than this far from it; 0 is any distance.
  /// More rows of k and v, before each sample's own. Not with dropout, nor for the backward pass.
  int64_t past = 0;
  AttentionChoice choice;
  /// For packed sequences, as in FlashAttention: sequence b is rows [cu_seqlens[b], cu_seqlens[b +
  /// 1]), none is empty, and seq_len is the longest. Not with `past`.
  const int32_t* cu_seqlens = nullptr;
  std::span<const int32_t> host_cu_seqlens;  ///< The same batch + 1 numbers.

  Band band() const {
    const int64_t keys = past + seq_len;
    const int64_t farthest = (window > 0 && window < keys ? window : keys) - 1;
    return {static_cast<int>(seq_len), static_cast<int>(keys), static_cast<int>(past - farthest),
            static_cast<int>(causal ? past : past + farthest)};
  }
};

struct AttentionBackward {
  Attention forward;
  Matrix grad_out, grad_q, grad_k, grad_v;
};

}  // namespace trainer::kernels
