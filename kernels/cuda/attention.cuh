#pragma once

// What our attention kernels share. In all of them, a block owns one tile of queries (or of
// keys) and streams the other side past it, so scores never leave the chip. Backward runs once for
// each side: that recomputes the scores, but leaves every gradient with a single writer.

#include "kernels/cuda/pack.cuh"

namespace trainer::kernels::cuda {

/// Where a running maximum starts. It is finite, since a query may see no key of its first tiles.
constexpr float kBelowAnyScore = -3e38F;

/// `corrections` has, like log_sum_exp, one entry per query: its output times that's gradient.
void attend_in_fp32(const Attention& call, Queue queue);
void attend_in_fp32(const AttentionBackward& call, const float* corrections, Queue queue);

constexpr int kWidestTensorCoreHead = 256;

// These need BF16, 16-byte aligned heads, and at most kWidestTensorCoreHead columns in each.
// grad_k and grad_v have `splits` heads for each key-value head, whose sum is its gradient.
void attend_with_mma(const Attention& call, Queue queue);
void attend_with_mma(const AttentionBackward& call, const float* corrections, int splits,
                     Queue queue);
void attend_with_wgmma(const Attention& call, Queue queue);
void attend_with_wgmma(const AttentionBackward& call, const float* corrections, int splits,
                       Queue queue);

__device__ __forceinline__ Sequence sequence_with(const Attention& call, int64_t row) {
  if (!call.cu_seqlens) return call.sequence(row / call.seq_len);
  return call.sequence(
      last_that(static_cast<int>(call.batch), [&](int at) { return call.cu_seqlens[at] <= row; }));
}

/// One head of one sequence.
struct Head {
  /// Its length x head_dim part of q, k, v, out or a gradient.
  __device__ __forceinline__ Matrix in(const Matrix& matrix, const Attention& call) const {
    return matrix.block(sequence.first_row, index * call.head_dim, sequence.length, call.head_dim);
  }
  /// Where a query head starts in log_sum_exp and the corrections.
  __device__ __forceinline__ int64_t first_query(const Attention& call) const {
    return sequence.first_row * call.heads + int64_t{index} * sequence.length;
  }
  __device__ __forceinline__ Head key_head(const Attention& call) const {
    return {sequence, index / static_cast<int>(call.heads / call.kv_heads)};
  }
  /// A key head with its past rows, which only the forward pass has.
  __device__ __forceinline__ Head with_past(const Attention& call) const {
    if (call.past == 0) return *this;
    const int length = sequence.length + static_cast<int>(call.past);
    return {{sequence.first_row / sequence.length * length, length}, index};
  }

  Sequence sequence;
  int index;
};

/// The call's band, narrowed to a query head and its key head.
__device__ __forceinline__ Band band_of(const Band& longest, Head queries, Head keys) {
  return {queries.sequence.length, keys.sequence.length, longest.lowest, longest.highest};
}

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

/// A block's own tile.
struct OwnTile {
  /// Then the whole block has nothing to do.
  __device__ __forceinline__ bool is_empty() const { return first >= head.sequence.length; }

  Head head;
  int first;  ///< Its first row's position.
};

/// Deals tiles to blocks. Heads are taken a section at a time, so that blocks that run together
/// find what they stream in L2. Within a section the tiles with the most work come first, so that
/// the grid ends evenly.
///
/// In a packed call, a head's tiles run through all sequences. Sequence b starts at tile
/// cu_seqlens[b] / rows + b, which a block finds by bisection. That leaves at most one empty tile
/// in each sequence, however uneven their lengths, and the host needs to know none of them.
class TileOrder {
 public:
  TileOrder(const Attention& call, int64_t heads, int rows)
      : heads_(static_cast<int>(heads)),
        all_heads_(static_cast<int>(call.cu_seqlens ? heads : call.batch * heads)),
        rows_(rows),
        tiles_(static_cast<int>(call.cu_seqlens ? call.q.rows / rows + call.batch
                                                : ceil_div(call.seq_len, rows))),
        section_(static_cast<int>(
            ceil_div(all_heads_, std::max<int64_t>(1, blocks() / kSectionBlocks)))) {}

  int64_t blocks() const { return int64_t{all_heads_} * tiles_; }

  /// For keys, of which the first meet the most queries.
  __device__ __forceinline__ OwnTile first_first(const Attention& call) const {
    const Slot slot = own_slot();
    return tile_at(call, slot.head, slot.tile);
  }
  /// For queries.
  __device__ __forceinline__ OwnTile last_first(const Attention& call) const {
    const Slot slot = own_slot();
    return tile_at(call, slot.head, tiles_ - 1 - slot.tile);
  }

 private:
  static constexpr int kSectionBlocks = 512;

  struct Slot {
    int head, tile;
  };

  __device__ __forceinline__ Slot own_slot() const {
    const auto block = static_cast<int>(blockIdx.x);
    const int first_head = block / (section_ * tiles_) * section_;
    const int size = lesser(section_, all_heads_ - first_head);
    const int place = block - first_head * tiles_;
    return {first_head + place % size, place / size};
  }

  __device__ __forceinline__ OwnTile tile_at(const Attention& call, int head, int tile) const {
    if (!call.cu_seqlens) return {{call.sequence(head / heads_), head % heads_}, tile * rows_};
    const auto first_tile = [&](int index) { return call.cu_seqlens[index] / rows_ + index; };
    const int index =
        last_that(static_cast<int>(call.batch), [&](int at) { return first_tile(at) <= tile; });
    return {{call.sequence(index), head}, (tile - first_tile(index)) * rows_};
  }

  int heads_, all_heads_, rows_, tiles_, section_;
};

/// Dropout's verdict on a tile of scores, one bit each, drawn once by the whole block.
template <int Queries, int Keys>
struct KeptScores {
  static constexpr int kWords = (Keys + 31) / 32;

  __device__ __forceinline__ void draw(const Attention& call, Head head, int first_query,
                                       int first_key) {
    if (!call.dropout.active()) return;
#pragma unroll 1
    for (int index = unhoisted_thread(); index < Queries * kWords;
         index += static_cast<int>(blockDim.x)) {
      const int query = index / kWords;
      const int word = index % kWords;
      const int row =
          head.sequence.first_row + lesser(first_query + query, head.sequence.length - 1);
      const Dropout::Place place = call.dropout_place(row, head.index);
      uint32_t kept = 0;
#pragma unroll 1
      for (int key = 0; key < 32; key += Dropout::kGroup) {
        const Random128 bits = call.dropout.draw(place.sample, place.position,
                                                 (first_key + 32 * word + key) / Dropout::kGroup);
#pragma unroll
        for (int i = 0; i < Dropout::kGroup; ++i) {
          kept |= (call.dropout.keeps(bits, i) ? 1U : 0U) << (key + i);
        }
      }
      words[query][word] = kept;
    }
  }

  __device__ __forceinline__ bool keeps(int query, int key) const {
    return (words[query][key / 32] >> (key % 32) & 1U) != 0;
  }

  uint32_t words[Queries][kWords];
};

}  // namespace trainer::kernels::cuda
