#pragma once

// The operands of tensor cores: BF16 tiles in shared memory, and 16 rows of sums in each warp.

#include "kernels/cuda/pack.cuh"

namespace trainer::kernels::cuda {

constexpr int kWarpRows = 16;

/// Part of a BF16 matrix, such as one head. Unlike a Matrix, it is cheap to make inside a loop.
struct HeadRows {
  __device__ __forceinline__ Bf16* at(int row, int col) const { return data + row * stride + col; }

  Bf16* data;
  int64_t stride;
  int rows, cols;
};

/// Panels of 64 columns, in Hopper's 128-byte swizzle. That also puts the eight rows of one
/// ldmatrix in different banks.
template <int Rows, int Width>
struct SharedTile {
  static constexpr int kPanelCols = 64;

  /// Elements are contiguous only within a pack.
  __device__ __forceinline__ Bf16* at(int row, int col) {
    return &panels[col / kPanelCols][row][(col & (kPanelCols - 1)) ^ (row & 7) * kPack];
  }

  /// The same for column first + col, where `first` is a constant multiple of 16 and col < 16.
  /// All panels then share their addresses' registers.
  __device__ __forceinline__ Bf16* at(int row, int first, int col) {
    return at(row, first % kPanelCols + col) + first / kPanelCols * Rows * kPanelCols;
  }

  /// A block of `Threads` starts to copy rows from `top` on, with zeros outside the head. Its rows
  /// must be whole, aligned packs.
  template <int Threads>
  __device__ __forceinline__ void start_loading(const HeadRows& head, int top) {
    constexpr int kPacks = Width / kPack < Threads / 8 ? Width / kPack : Threads / 8;
    constexpr int kRowsAtOnce = Threads / kPacks;
    static_assert(kRowsAtOnce % 8 == 0 && Rows % kRowsAtOnce == 0);
    const unsigned thread = unhoisted_thread();
    const auto row = static_cast<int>(thread / kPacks);
#pragma unroll
    for (int left = 0; left < Width; left += kPacks * kPack) {
      const int col = left + static_cast<int>(thread % kPacks * kPack);
      const int rows_left = col < head.cols ? head.rows - top - row : 0;
      const Bf16* from = head.at(top + row, col);
#pragma unroll
      for (int first = 0; first < Rows; first += kRowsAtOnce) {
        const bool present = first < rows_left;
        start_copy<16>(at(row, col) + first * kPanelCols, present ? from : head.data, present);
        from += kRowsAtOnce * head.stride;
      }
    }
  }

  /// The same at once, for any rows. Threads go down the tile, so a narrow part costs one read.
  template <int Threads>
  __device__ __forceinline__ void load_unaligned(const HeadRows& head) {
#pragma unroll 1
    for (int index = unhoisted_thread(); index < Rows * Width / kPack; index += Threads) {
      const int row = index % Rows;
      const int col = index / Rows * kPack;
      const int count = row < head.rows ? head.cols - col : 0;
      const Bf16* from = head.at(row, col);
      write_pack(at(row, col), pack_of([&](int i) { return i < count ? widen(from[i]) : 0.0F; }));
    }
  }

  /// wgmma's descriptor of the part from this row and panel on. Adding `offset` moves it.
  __device__ __forceinline__ uint64_t descriptor(int row = 0, int panel = 0) {
    constexpr uint64_t kSwizzle128 = uint64_t{1} << 62;
    return kSwizzle128 | offset(8, 0) << 32 | offset(0, kPanelCols) << 16 |
           (shared_address(panels[panel][row]) & 0x3FFFFU) / 16;
  }
  /// In units of 16 bytes.
  __device__ __forceinline__ static constexpr uint64_t offset(int row, int col) {
    return ((col / kPanelCols * Rows + row) * kPanelCols + col % kPanelCols) / kPack;
  }

  alignas(1024) Bf16 panels[Width / kPanelCols][Rows][kPanelCols];
};

/// A warp's 16 x Depth values in BF16, as the left operand of a matmul.
template <int Depth>
struct WarpOperand {
  uint32_t at[Depth / 16][4];
};

/// A warp's 16 x Cols fp32 results. Each lane holds parts of two rows, one in each half.
template <int Cols>
struct WarpRows {
  /// The row in the block's tile.
  __device__ __forceinline__ static int row(int half) {
    return warp_in_block() * kWarpRows + lane() / 4 + 8 * half;
  }

  __device__ __forceinline__ static int first_col() { return lane() % 4 * 2; }

  /// Calls `visit(value, half, offset)` for each of this lane's values. Its column is `offset` past
  /// first_col(): a constant, so that no register is spent on it.
  template <class Visit>
  __device__ __forceinline__ void each(Visit visit) {
#pragma unroll
    for (int block = 0; block < Cols / 8; ++block) {
#pragma unroll
      for (int i = 0; i < 4; ++i) visit(at[block][i], i / 2, 8 * block + i % 2);
    }
  }

  /// Calls `visit(value, other's value, half, offset)` likewise.
  template <class Visit>
  __device__ __forceinline__ void each_with(WarpRows& other, Visit visit) {
#pragma unroll
    for (int block = 0; block < Cols / 8; ++block) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        visit(at[block][i], other.at[block][i], i / 2, 8 * block + i % 2);
      }
    }
  }

  /// Results are already laid out as operands must be.
  __device__ __forceinline__ WarpOperand<Cols> rounded() const {
    WarpOperand<Cols> operand;
#pragma unroll
    for (int block = 0; block < Cols / 8; ++block) {
      operand.at[block / 2][block % 2 * 2] = bf16_pair(at[block][0], at[block][1]);
      operand.at[block / 2][block % 2 * 2 + 1] = bf16_pair(at[block][2], at[block][3]);
    }
    return operand;
  }

  /// Writes to the tile of `head` that starts at row `top`. The values pass through this warp's
  /// rows of `spare`, which nothing else may be using, so that they leave in whole packs.
  template <int Rows>
  __device__ __forceinline__ void write(const HeadRows& head, int top,
                                        SharedTile<Rows, Cols>& spare) const {
#pragma unroll
    for (int block = 0; block < Cols / 8; ++block) {
      const int col = 8 * block + first_col();
      write_aligned(spare.at(row(0), col), bf16_pair(at[block][0], at[block][1]));
      write_aligned(spare.at(row(1), col), bf16_pair(at[block][2], at[block][3]));
    }
    __syncwarp();
    constexpr int kPacks = Cols / kPack;
    const int col = lane() % kPacks * kPack;
#pragma unroll
    for (int first = 0; first < kWarpRows; first += kWarp / kPacks) {
      const int line = warp_in_block() * kWarpRows + first + lane() / kPacks;
      if (top + line >= head.rows || col >= head.cols) continue;
      write_aligned(head.at(top + line, col), read_aligned<uint4>(spare.at(line, col)));
    }
  }

  float at[Cols / 8][4];
};

}  // namespace trainer::kernels::cuda
