#pragma once

// All that the kernels ask of the GPU beyond C++ and CUDA's built-in functions. A host compiler
// sees none of it: tests/cuda/emulator/hardware.h gives each name a plain twin.

#ifdef __CUDACC__

#include <type_traits>

#include <cuda_runtime.h>

#include "kernels/api/small_float.h"

namespace trainer::kernels::cuda {

template <class... Parameters, class... Arguments>
cudaError_t start_grid(void (*kernel)(Parameters...), unsigned blocks, unsigned threads,
                       size_t shared_bytes, cudaStream_t stream, const Arguments&... arguments) {
  const cudaLaunchConfig_t config{dim3(blocks), dim3(threads), shared_bytes, stream, nullptr, 0};
  return cudaLaunchKernelEx(&config, kernel, arguments...);
}

/// The block's shared memory. Kernels declare none of their own, so the emulator can watch it.
template <class Layout>
__device__ __forceinline__ Layout& shared() {
  extern __shared__ __align__(1024) uint4 shared_memory[];
  return *reinterpret_cast<Layout*>(shared_memory);
}

/// threadIdx.x, read anew. What depends on it is not hoisted out of loops, where it would spill.
__device__ __forceinline__ int unhoisted_thread() {
  int thread;
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(thread));
  return thread;
}

// One access, at an address that is a multiple of its size.
template <class Word>
__device__ __forceinline__ Word read_aligned(const void* from) {
  return *static_cast<const Word*>(from);
}
template <class Word>
__device__ __forceinline__ void write_aligned(void* to, Word word) {
  *static_cast<Word*>(to) = word;
}

__device__ __forceinline__ float fast_exp2(float x) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
  return power;
}

__device__ __forceinline__ uint32_t bf16_pair(float low, float high) {
  uint32_t pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

/// Two codes, in the low 16 bits.
template <class Format>
__device__ __forceinline__ uint32_t fp8_pair(float low, float high) {
#if __CUDA_ARCH__ >= 890
  uint16_t pair;
  if constexpr (std::is_same_v<Format, E4m3>) {
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
  }
  return pair;
#else
  return Format::from(low).bits | uint32_t{Format::from(high).bits} << 8;
#endif
}

__device__ __forceinline__ uint32_t shared_address(const void* data) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(data));
}

/// Starts to fill 4 or 16 aligned bytes of shared memory: from device memory, or else with zeros.
template <int Bytes>
__device__ __forceinline__ void start_copy(void* to, const void* from, bool present) {
  if constexpr (Bytes == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)),
                 "l"(__cvta_generic_to_global(from)), "r"(present ? 16 : 0)
                 : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(shared_address(to)),
                 "l"(__cvta_generic_to_global(from)), "r"(present ? 4 : 0)
                 : "memory");
  }
}

/// Waits for the copies that this thread started.
__device__ __forceinline__ void finish_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

/// The copies that this thread has started since the last call, if any, are one group.
__device__ __forceinline__ void close_copy_group() {
  asm volatile("cp.async.commit_group;" ::: "memory");
}

/// Waits for all but this thread's newest `Pending` groups.
template <int Pending>
__device__ __forceinline__ void finish_copy_groups() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

/// A warp reads four 8x8 matrices of 16-bit elements from shared memory; lane 8i + r names row r of
/// matrix i. Lane l receives elements 2(l % 4) and 2(l % 4) + 1 of row l / 4 of each matrix, or of
/// its transpose.
template <bool Transpose>
__device__ __forceinline__ void load_matrices(uint32_t (&pairs)[4], const void* row) {
  if constexpr (Transpose) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3])
                 : "r"(shared_address(row))
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3])
                 : "r"(shared_address(row))
                 : "memory");
  }
}

/// A warp adds a (16x16, BF16) times b (16x8, BF16) to `sum` (16x8). With g = lane / 4 and
/// t = 2 (lane % 4), a lane holds, as pairs that start at (row, column):
///   a: (g, t), (g + 8, t), (g, t + 8), (g + 8, t + 8), along the row
///   b: (t, g), (t + 8, g), down the column
///   sum: (g, t), (g + 8, t), along the row
__device__ __forceinline__ void multiply_add(float (&sum)[4], const uint32_t (&a)[4], uint32_t b0,
                                             uint32_t b1) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

}  // namespace trainer::kernels::cuda

#endif
