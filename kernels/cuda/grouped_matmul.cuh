#pragma once

// What the grouped matmuls share. A block makes one tile of one group's result, and passes over
// the whole depth in order, so every element has a single writer.

#include "kernels/cuda/pack.cuh"

namespace trainer::kernels::cuda {

// These need BF16 operands. For wgmma, their rows must be whole, aligned packs.
void multiply_groups_with_mma(const GroupedMatmul& call, Queue queue);
void multiply_groups_with_wgmma(const GroupedMatmul& call, Queue queue);

/// The rows of `b` in all groups, or in the group's matrix, are whole, aligned packs.
inline bool has_whole_packs_in_b(const GroupedMatmul& call) {
  return WholePacks::suit({call.b}) && (call.transpose_a || call.group_stride % kPack == 0);
}

/// A block's tile of the result, and the parts of the operands that make it, as they are stored.
struct GroupTile {
  Matrix a, b, out;
  int depth;
};

/// Deals tiles to blocks. Group g's rows of tiles start at offsets[g] / rows + g, which a block
/// finds by bisection. That wastes at most one row of tiles for each group, and the host needs to
/// know no offset. Blocks go down a band of tiles first, so that those that run together find both
/// operands in L2.
class GroupTiles {
 public:
  GroupTiles(const GroupedMatmul& call, int rows, int cols)
      : rows_(rows),
        cols_(cols),
        down_(static_cast<int>(call.transpose_a ? call.groups * ceil_div(call.out.rows, rows)
                                                : call.out.rows / rows + call.groups)),
        across_(static_cast<int>(ceil_div(call.out.cols, cols))) {}

  int64_t blocks() const { return int64_t{down_} * across_; }

  /// Its `out` has no rows if the whole block has nothing to do.
  __device__ __forceinline__ GroupTile own(const GroupedMatmul& call) const {
    const auto block = static_cast<int>(blockIdx.x);
    const int band = block / across_ / kBand * kBand;
    const int height = lesser(kBand, down_ - band);
    const int place = block - band * across_;
    const int tile_row = band + place % height;
    const int left = place / height * cols_;
    const int cols = lesser(cols_, static_cast<int>(call.out.cols) - left);
    return call.transpose_a ? in_stack(call, tile_row, left, cols)
                            : in_rows(call, tile_row, left, cols);
  }

 private:
  static constexpr int kBand = 16;

  __device__ __forceinline__ GroupTile in_rows(const GroupedMatmul& call, int tile_row, int left,
                                               int cols) const {
    const auto first_tile = [&](int group) { return call.offsets[group] / rows_ + group; };
    const int group = last_that(static_cast<int>(call.groups),
                                [&](int at) { return first_tile(at) <= tile_row; });
    const int top = call.offsets[group] + (tile_row - first_tile(group)) * rows_;
    const int rows = lesser(rows_, call.offsets[group + 1] - top);
    if (rows <= 0) return {};
    const Matrix b = call.matrix_of(group);
    return {call.a.row_range(top, rows),
            call.transpose_b ? b.row_range(left, cols) : b.col_range(left, cols),
            call.out.block(top, left, rows, cols), static_cast<int>(call.a.cols)};
  }

  __device__ __forceinline__ GroupTile in_stack(const GroupedMatmul& call, int tile_row, int left,
                                                int cols) const {
    const int each = down_ / static_cast<int>(call.groups);
    const int group = tile_row / each;
    const int top = tile_row % each * rows_;
    const int rows = lesser(rows_, static_cast<int>(call.out.rows) - top);
    const int first = call.offsets[group];
    const int depth = call.offsets[group + 1] - first;
    if (depth == 0 && call.accumulate) return {};
    return {call.a.block(first, top, depth, rows), call.b.block(first, left, depth, cols),
            call.matrix_of(group).block(top, left, rows, cols), depth};
  }

  int rows_, cols_, down_, across_;
};

}  // namespace trainer::kernels::cuda
