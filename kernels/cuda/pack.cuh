#pragma once

// How kernels read and write F32 and BF16 matrices: eight elements of a row at a time, in 16-byte
// accesses wherever the address allows and one by one elsewhere.

#include "kernels/cuda/grid.cuh"

namespace trainer::kernels::cuda {

constexpr int kPack = 8;
static_assert(kPack == Dropout::kGroup, "a pack takes one random draw");

struct Pack {
  __device__ __forceinline__ float& operator[](int index) { return at[index]; }
  __device__ __forceinline__ float operator[](int index) const { return at[index]; }

  float at[kPack];
};

/// The pack whose element i is `formula(i)`.
template <class Formula>
__device__ __forceinline__ Pack pack_of(Formula formula) {
  Pack pack;
#pragma unroll
  for (int i = 0; i < kPack; ++i) pack[i] = formula(i);
  return pack;
}

__device__ __forceinline__ Pack operator+(const Pack& a, const Pack& b) {
  return pack_of([&](int i) { return a[i] + b[i]; });
}
__device__ __forceinline__ Pack operator*(const Pack& a, const Pack& b) {
  return pack_of([&](int i) { return a[i] * b[i]; });
}
__device__ __forceinline__ Pack operator*(const Pack& a, float factor) {
  return pack_of([&](int i) { return a[i] * factor; });
}

template <class Combine>
__device__ __forceinline__ float fold(const Pack& pack, Combine combine) {
  float result = pack[0];
#pragma unroll
  for (int i = 1; i < kPack; ++i) result = combine(result, pack[i]);
  return result;
}
__device__ __forceinline__ float total(const Pack& pack) { return fold(pack, Plus{}); }

TRAINER_SHARED Matrix as_row(const float* data, int64_t count) {
  return {const_cast<float*>(data), DType::F32, 1, count, count};
}

/// The values that storing the pack as BF16 would leave.
__device__ __forceinline__ Pack rounded_to_bf16(const Pack& pack) {
  return pack_of([&](int i) {
    const uint32_t pair = bf16_pair(pack[i / 2 * 2], pack[i / 2 * 2 + 1]);
    return float_from_bits(i % 2 == 0 ? pair << 16 : pair & 0xFFFF0000U);
  });
}

template <class Word = uint4>
__device__ __forceinline__ bool is_aligned(const void* data) {
  return reinterpret_cast<uintptr_t>(data) % sizeof(Word) == 0;
}

__device__ __forceinline__ Pack read_pack(const float* aligned) {
  const auto low = read_aligned<float4>(aligned);
  const auto high = read_aligned<float4>(aligned + 4);
  return {{low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w}};
}

__device__ __forceinline__ Pack unpack_bf16(uint4 words) {
  const uint32_t pairs[] = {words.x, words.y, words.z, words.w};
  return pack_of([&](int i) {
    return float_from_bits(i % 2 == 0 ? pairs[i / 2] << 16 : pairs[i / 2] & 0xFFFF0000U);
  });
}

__device__ __forceinline__ Pack read_pack(const Bf16* aligned) {
  return unpack_bf16(read_aligned<uint4>(aligned));
}

__device__ __forceinline__ void write_pack(float* aligned, const Pack& pack) {
  write_aligned(aligned, float4{pack[0], pack[1], pack[2], pack[3]});
  write_aligned(aligned + 4, float4{pack[4], pack[5], pack[6], pack[7]});
}

__device__ __forceinline__ void write_pack(Bf16* aligned, const Pack& pack) {
  write_aligned(aligned, uint4{bf16_pair(pack[0], pack[1]), bf16_pair(pack[2], pack[3]),
                               bf16_pair(pack[4], pack[5]), bf16_pair(pack[6], pack[7])});
}

/// How many of the `most` columns from `col` on are in the matrix; none or fewer beyond it.
__device__ __forceinline__ int columns_from(const Matrix& matrix, int64_t col, int most = kPack) {
  return static_cast<int>(lesser<int64_t>(matrix.cols - col, most));
}

template <class T>
__device__ __forceinline__ Pack load_elements(const T* from, int count, float beyond) {
  if (count == kPack && is_aligned(from)) return read_pack(from);
  return pack_of([&](int i) { return i < count ? widen(from[i]) : beyond; });
}

template <class T>
__device__ __forceinline__ void store_elements(T* to, int count, const Pack& pack) {
  if (count == kPack && is_aligned(to)) return write_pack(to, pack);
#pragma unroll
  for (int i = 0; i < kPack; ++i) {
    if (i < count) to[i] = narrow<T>(pack[i]);
  }
}

/// Columns past the last read as `beyond`.
__device__ __forceinline__ Pack load(const Matrix& matrix, int64_t row, int64_t col,
                                     float beyond = 0.0F) {
  const int count = columns_from(matrix, col);
  return matrix.dtype == DType::BF16 ? load_elements(matrix.row<Bf16>(row) + col, count, beyond)
                                     : load_elements(matrix.row<float>(row) + col, count, beyond);
}

/// Columns past the last are dropped.
__device__ __forceinline__ void store(const Matrix& matrix, int64_t row, int64_t col,
                                      const Pack& pack) {
  const int count = columns_from(matrix, col);
  if (matrix.dtype == DType::BF16) return store_elements(matrix.row<Bf16>(row) + col, count, pack);
  store_elements(matrix.row<float>(row) + col, count, pack);
}

// The branches in `load` make each load wait for the one before. Kernels that are bound by memory
// are therefore built twice, once for each of these ways to reach their activations.

struct AnyPacks {
  __device__ __forceinline__ static bool is_bf16(const Matrix& matrix) {
    return matrix.dtype == DType::BF16;
  }
  __device__ __forceinline__ static Pack load(const Matrix& matrix, int64_t row, int64_t col,
                                              float beyond = 0.0F) {
    return cuda::load(matrix, row, col, beyond);
  }
  __device__ __forceinline__ static void store(const Matrix& matrix, int64_t row, int64_t col,
                                               const Pack& pack) {
    cuda::store(matrix, row, col, pack);
  }
};

/// For BF16 rows of whole, aligned packs. `col` must be inside the matrix.
struct WholePacks {
  /// Absent matrices do not count.
  static bool suit(std::initializer_list<Matrix> matrices) {
    return std::all_of(matrices.begin(), matrices.end(), [](const Matrix& matrix) {
      return !matrix ||
             (matrix.dtype == DType::BF16 && matrix.cols % kPack == 0 && has_aligned_rows(matrix));
    });
  }
  __device__ __forceinline__ static bool is_bf16(const Matrix& /*matrix*/) { return true; }
  __device__ __forceinline__ static Pack load(const Matrix& matrix, int64_t row, int64_t col,
                                              float /*beyond*/ = 0.0F) {
    return read_pack(matrix.row<Bf16>(row) + col);
  }
  __device__ __forceinline__ static void store(const Matrix& matrix, int64_t row, int64_t col,
                                               const Pack& pack) {
    write_pack(matrix.row<Bf16>(row) + col, pack);
  }
};

/// `col` is a multiple of kPack.
__device__ __forceinline__ Pack drop(const Pack& pack, const Dropout& dropout, int64_t row,
                                     int64_t col) {
  if (!dropout.active()) return pack;
  const Dropout::Place place = dropout.place_of(dropout.first_row + static_cast<uint32_t>(row));
  const Random128 bits =
      dropout.draw(place.sample, place.position, static_cast<uint32_t>(col / kPack));
  const float scale = dropout.kept_scale();
  return pack_of([&](int i) { return dropout.keeps(bits, i) ? pack[i] * scale : 0.0F; });
}

}  // namespace trainer::kernels::cuda
