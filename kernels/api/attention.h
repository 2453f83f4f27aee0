#pragma once

// The kernels of attention. The rules in kernels.h hold for them.

#include <span>

#include "kernels/api/matrix.h"
#include "kernels/api/random.h"

namespace trainer::kernels {

/// Row p of the F32 `table` is scale * (cos(a) | sin(a)), with a[i] = float(p) * frequencies[i] in
/// fp32.
struct RopeTable {
  const float* frequencies;
  Matrix table;
  float scale = 1.0F;
};

/// Rotates the first table.cols elements of each head of `x` in place, pairing element i with
/// i + table.cols / 2. Row r has position positions[r] or, without them, r % seq_len.
struct Rope {
  Matrix x, table;
  int64_t seq_len;
  bool inverse = false;
  const int32_t* positions = nullptr;
  int64_t unrotated = 0;  ///< The elements of a head that follow those.

  TRAINER_SHARED int64_t head_dim() const { return table.cols + unrotated; }
  TRAINER_SHARED int64_t position_of(int64_t row) const {
    return positions ? positions[row] : row % seq_len;
  }
};

/// A run of rows that attend to each other.
struct Sequence {
  int first_row, length;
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
  bool packed = false;        ///< Whether cuDNN takes packed sequences.
};

/// The most that any of a job's packed calls has, so that one cuDNN graph serves them all.
struct PackedLimits {
  int64_t rows = 0, seq_len = 0;
};

/// Attention with grouped queries, within each of `batch` sequences of seq_len rows. q and out are
/// heads * head_dim wide, k and v kv_heads * head_dim. Dropout's sample and position are those of
/// the query's row, plus head * dropout.seq_len on the position, and its feature is the key's index
/// in its sequence. Attention has all of a micro-batch's rows, so it ignores dropout.first_row.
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
  /// The same batch + 1 numbers. On the meta device they may be left out, for full sequences.
  std::span<const int32_t> host_cu_seqlens;
  PackedLimits limits;

  /// Reads device memory.
  TRAINER_SHARED Sequence sequence(int64_t index) const {
    if (!cu_seqlens) return {static_cast<int>(index * seq_len), static_cast<int>(seq_len)};
    return {cu_seqlens[index], cu_seqlens[index + 1] - cu_seqlens[index]};
  }
  /// Where dropout draws for one head of the query in this row.
  TRAINER_SHARED Dropout::Place dropout_place(int row, int head) const {
    const Dropout::Place place = dropout.place_of(static_cast<uint32_t>(row));
    return {place.sample, place.position + static_cast<uint32_t>(head) * dropout.seq_len};
  }

  /// That of the longest sequence. A shorter one differs only in its numbers of queries and keys.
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
