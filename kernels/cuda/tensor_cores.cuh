#pragma once

// BF16 tiles in shared memory, and their products on tensor cores. Each warp makes 16 rows.

#include "kernels/cuda/pack.cuh"

namespace trainer::kernels::cuda {

constexpr int kWarpRows = 16;

template <int Rows, int Width>
struct SharedTile {
  /// A block of `Threads` starts to copy rows from `top` on, with zeros outside the matrix, whose
  /// rows are whole, aligned packs.
  template <int Threads>
  __device__ __forceinline__ void start_loading(const Matrix& matrix, int top) {
    constexpr int kPacks = Width / kPack;
    static_assert(Threads % kPacks == 0 && Rows % (Threads / kPacks) == 0);
    const int col = thread_in_block() % kPacks * kPack;
#pragma unroll
    for (int first = 0; first < Rows; first += Threads / kPacks) {
      const int row = first + thread_in_block() / kPacks;
      const bool present = top + row < matrix.rows && col < matrix.cols;
      start_copy(&at[row][col], present ? matrix.row<Bf16>(top + row) + col : matrix.data, present);
    }
  }

  // The padding puts the eight rows of one matrix load in different banks.
  alignas(16) Bf16 at[Rows][Width + kPack];
};

/// A warp's 16 x Cols fp32 results. Each lane holds parts of two rows, one in each half.
template <int Cols>
struct WarpRows {
  /// The row in the block's tile.
  __device__ __forceinline__ static int row(int half) {
    return warp_in_block() * kWarpRows + lane() / 4 + 8 * half;
  }

  /// Calls `visit(value, half, col)` for each of this lane's values.
  template <class Visit>
  __device__ __forceinline__ void each(Visit visit) {
#pragma unroll
    for (int block = 0; block < Cols / 8; ++block) {
#pragma unroll
      for (int i = 0; i < 4; ++i) visit(at[block][i], i / 2, 8 * block + lane() % 4 * 2 + i % 2);
    }
  }

  /// Calls `visit(value, other's value, half, col)` likewise.
  template <class Visit>
  __device__ __forceinline__ void each_with(WarpRows& other, Visit visit) {
#pragma unroll
    for (int block = 0; block < Cols / 8; ++block) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        visit(at[block][i], other.at[block][i], i / 2, 8 * block + lane() % 4 * 2 + i % 2);
      }
    }
  }

  /// Adds the dot products of this warp's rows of `a` with every row of `b`.
  template <int Rows, int Width>
  __device__ __forceinline__ void add_dot_products(const SharedTile<Rows, Width>& a,
                                                   const SharedTile<Cols, Width>& b) {
#pragma unroll
    for (int k = 0; k < Width; k += 16) {
      uint32_t left[4];
      load_matrices<false>(left,
                           &a.at[warp_in_block() * kWarpRows + lane() % 16][k + lane() / 16 * 8]);
#pragma unroll
      for (int n = 0; n < Cols; n += 16) {
        uint32_t right[4];
        load_matrices<false>(right,
                             &b.at[n + lane() / 16 * 8 + lane() % 8][k + lane() / 8 % 2 * 8]);
        multiply_add(at[n / 8], left, right[0], right[1]);
        multiply_add(at[n / 8 + 1], left, right[2], right[3]);
      }
    }
  }

  /// Adds `weights`, rounded to BF16, times `b`. Results are already laid out as operands must be.
  template <int Depth>
  __device__ __forceinline__ void add_product(const WarpRows<Depth>& weights,
                                              const SharedTile<Depth, Cols>& b) {
#pragma unroll
    for (int k = 0; k < Depth; k += 16) {
      const auto& low = weights.at[k / 8];
      const auto& high = weights.at[k / 8 + 1];
      const uint32_t left[4] = {bf16_pair(low[0], low[1]), bf16_pair(low[2], low[3]),
                                bf16_pair(high[0], high[1]), bf16_pair(high[2], high[3])};
#pragma unroll
      for (int n = 0; n < Cols; n += 16) {
        uint32_t right[4];
        load_matrices<true>(right, &b.at[k + lane() % 16][n + lane() / 16 * 8]);
        multiply_add(at[n / 8], left, right[0], right[1]);
        multiply_add(at[n / 8 + 1], left, right[2], right[3]);
      }
    }
  }

  /// Writes to the tile of `matrix` that starts at row `top`. The values pass through this warp's
  /// rows of `spare`, which no other warp may be using, so that they leave in whole packs.
  template <int Rows>
  __device__ __forceinline__ void write(const Matrix& matrix, int top,
                                        SharedTile<Rows, Cols>& spare) const {
    __syncwarp();
#pragma unroll
    for (int block = 0; block < Cols / 8; ++block) {
      const int col = 8 * block + lane() % 4 * 2;
      write_aligned(&spare.at[row(0)][col], bf16_pair(at[block][0], at[block][1]));
      write_aligned(&spare.at[row(1)][col], bf16_pair(at[block][2], at[block][3]));
    }
    __syncwarp();
    constexpr int kPacks = Cols / kPack;
    const int col = lane() % kPacks * kPack;
#pragma unroll
    for (int first = 0; first < kWarpRows; first += kWarp / kPacks) {
      const int line = warp_in_block() * kWarpRows + first + lane() / kPacks;
      if (top + line >= matrix.rows || col >= matrix.cols) continue;
      write_aligned(matrix.row<Bf16>(top + line) + col, read_aligned<uint4>(&spare.at[line][col]));
    }
  }

  float at[Cols / 8][4];
};

}  // namespace trainer::kernels::cuda
