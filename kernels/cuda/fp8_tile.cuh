#pragma once

// The tiles in which FP8 kernels read values, and write codes and their transpose.

#include "kernels/cuda/pack.cuh"

namespace trainer::kernels::cuda {

/// A block's tile is a square of this many threads, each with a square of kPack x kPack elements.
constexpr int kSide = 16;
constexpr int kTile = kSide * kPack;
static_assert(kSide * kSide == kThreads);

// Without FP8's cvt instruction, a cast needs more registers than two blocks would leave it.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 890
constexpr int kCastBlocksAtOnce = 1;
#else
constexpr int kCastBlocksAtOnce = 2;
#endif

/// The codes of one pack.
using Codes = uint2;

template <class Format>
__device__ __forceinline__ Codes encode(const Pack& pack) {
  const auto word = [&](int first) {
    return fp8_pair<Format>(pack[first], pack[first + 1]) |
           fp8_pair<Format>(pack[first + 2], pack[first + 3]) << 16;
  };
  return {word(0), word(4)};
}

__device__ __forceinline__ Codes load_codes(const Matrix& matrix, int64_t row, int64_t col) {
  if (row >= matrix.rows) return {};
  const uint8_t* from = matrix.row<uint8_t>(row) + col;
  const int count = columns_from(matrix, col);
  if (count == kPack && is_aligned<Codes>(from)) return read_aligned<Codes>(from);
  uint64_t bytes = 0;
  for (int i = 0; i < count; ++i) bytes |= uint64_t{from[i]} << (8 * i);
  return {static_cast<uint32_t>(bytes), static_cast<uint32_t>(bytes >> 32)};
}

__device__ __forceinline__ void store_codes(uint8_t* to, int count, Codes codes) {
  if (count == kPack && is_aligned<Codes>(to)) return write_aligned(to, codes);
  const uint64_t bytes = uint64_t{codes.y} << 32 | codes.x;
#pragma unroll 1
  for (int i = 0; i < count; ++i) to[i] = static_cast<uint8_t>(bytes >> (8 * i));
}

/// Stores a thread's rows of codes, less those outside the matrix.
__device__ __forceinline__ void store_square(const Matrix& matrix, int64_t top, int64_t left,
                                             const Codes (&rows)[kPack]) {
  uint8_t* to = matrix.row<uint8_t>(top) + left;
  const int count = columns_from(matrix, left);
  if (count == kPack && top + kPack <= matrix.rows && is_aligned<Codes>(to) &&
      matrix.stride % kPack == 0) {
#pragma unroll
    for (int row = 0; row < kPack; ++row) write_aligned(to + row * matrix.stride, rows[row]);
    return;
  }
#pragma unroll
  for (int row = 0; row < kPack; ++row) {
    const uint64_t bytes = uint64_t{rows[row].y} << 32 | rows[row].x;
#pragma unroll 1
    for (int i = 0; i < count && top + row < matrix.rows; ++i)
      to[row * matrix.stride + i] = static_cast<uint8_t>(bytes >> (8 * i));
  }
}

/// Byte `index` of each of four words.
__device__ __forceinline__ uint32_t column_of(uint32_t a, uint32_t b, uint32_t c, uint32_t d,
                                              int index) {
  const uint32_t interleave = index < 2 ? 0x5140 : 0x7362;
  return __byte_perm(__byte_perm(a, b, interleave), __byte_perm(c, d, interleave),
                     index % 2 == 0 ? 0x5410 : 0x7632);
}

/// A tile's transposed codes. The XOR in their index keeps both sides free of bank conflicts.
struct TransposedTile {
  Codes at[kTile][kSide];
};

/// A block's tile of a matrix, and this thread's square in it.
struct Tile {
  /// Never empty, so that some block is there to write a cast's scale.
  static int64_t count(int64_t rows, int64_t cols) {
    return ceil_div(std::max<int64_t>(rows, 1), kTile) * across(cols);
  }
  TRAINER_SHARED static int64_t across(int64_t cols) {
    return cols > 0 ? ceil_div(cols, kTile) : 1;
  }

  __device__ __forceinline__ explicit Tile(int64_t cols)
      : top(block_in_grid() / across(cols) * kTile),
        left(block_in_grid() % across(cols) * kTile),
        y(thread_in_block() / kSide),
        x(thread_in_block() % kSide) {}

  __device__ __forceinline__ int64_t row() const { return top + y * kPack; }
  __device__ __forceinline__ int64_t col() const { return left + x * kPack; }

  /// `scratch` serves one call.
  __device__ __forceinline__ void store_transposed(const Matrix& out, const Codes (&rows)[kPack],
                                                   TransposedTile& scratch) const {
#pragma unroll
    for (int i = 0; i < kPack; ++i) {
      const auto word = [&](int row) { return i < 4 ? rows[row].x : rows[row].y; };
      scratch.at[x * kPack + i][x ^ y] = {column_of(word(0), word(1), word(2), word(3), i % 4),
                                          column_of(word(4), word(5), word(6), word(7), i % 4)};
    }
    __syncthreads();
    Codes turned[kPack];
#pragma unroll
    for (int i = 0; i < kPack; ++i) turned[i] = scratch.at[y * kPack + i][x ^ y];
    store_square(out, left + y * kPack, top + x * kPack, turned);
  }

  int64_t top, left;
  int y, x;
};

__device__ __forceinline__ float raise_peak(float peak, const Pack& pack) {
  return fmaxf(peak, fold(pack_of([&](int i) { return fabsf(pack[i]); }), Greatest{}));
}

/// Floats that are not negative order as their bits do, and a maximum is the same in any order.
__device__ __forceinline__ void raise_amax(float* amax, float peak) {
  atomicMax(reinterpret_cast<int*>(amax), static_cast<int>(bits_of(peak)));
}

__device__ __forceinline__ void publish_peak(float peak, float* amax, PerWarp<float>& scratch) {
  peak = across_block(peak, Greatest{}, scratch);
  if (thread_in_block() == 0) raise_amax(amax, peak);
}

}  // namespace trainer::kernels::cuda
