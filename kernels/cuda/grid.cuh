#pragma once

// Launching, a thread's place, and reductions in a fixed order. Grids and blocks have one
// dimension.

#include <stdexcept>

#include "kernels/cuda/hardware.cuh"
#include "kernels/cuda/kernels.h"
#include "kernels/cuda/runtime.h"

namespace trainer::kernels::cuda {

constexpr int kWarp = 32;
constexpr int kThreads = 256;  ///< In a block, unless its kernel says otherwise.
constexpr int kMaxThreads = 1024;
constexpr int kWarps = kThreads / kWarp;
constexpr unsigned kAllLanes = 0xFFFFFFFFU;
constexpr float kLog2E = 1.44269504F;
constexpr float kInfinity = __builtin_huge_valf();

struct Grid {
  int64_t blocks;  ///< None is allowed, and does nothing.
  int threads = kThreads;
  size_t shared_bytes = 0;
};

template <class... Parameters, class... Arguments>
void launch(void (*kernel)(Parameters...), Grid grid, Queue queue, const Arguments&... arguments) {
  if (grid.blocks == 0) return;
  if (grid.blocks > INT32_MAX) throw std::runtime_error("a tensor is too large for one CUDA grid");
  if (grid.shared_bytes > size_t{48} << 10) {
    check(cudaFuncSetAttribute(reinterpret_cast<const void*>(kernel),
                               cudaFuncAttributeMaxDynamicSharedMemorySize,
                               static_cast<int>(grid.shared_bytes)),
          "reserve shared memory");
  }
  check(start_grid(kernel, static_cast<unsigned>(grid.blocks), grid.threads, grid.shared_bytes,
                   queue.stream, arguments...),
        "launch a kernel");
}

__device__ __forceinline__ int thread_in_block() { return static_cast<int>(threadIdx.x); }
__device__ __forceinline__ int lane() { return thread_in_block() % kWarp; }
__device__ __forceinline__ int warp_in_block() { return thread_in_block() / kWarp; }
__device__ __forceinline__ int64_t block_in_grid() { return blockIdx.x; }
__device__ __forceinline__ int64_t thread_in_grid() {
  return block_in_grid() * blockDim.x + threadIdx.x;
}
__device__ __forceinline__ int64_t warp_in_grid() { return thread_in_grid() / kWarp; }

template <class T>
__device__ __forceinline__ T lesser(T a, T b) {
  return a < b ? a : b;
}

/// The last of `count` indices that `holds`, which is true from 0 up to some index.
template <class Holds>
__device__ __forceinline__ int last_that(int count, Holds holds) {
  int low = 0;
  for (int end = count; end - low > 1;) {
    const int middle = low + (end - low) / 2;
    (holds(middle) ? low : end) = middle;
  }
  return low;
}

struct Plus {
  template <class T>
  __device__ __forceinline__ T operator()(T a, T b) const {
    return a + b;
  }
};

/// Passes over NaN.
struct Greatest {
  __device__ __forceinline__ float operator()(float a, float b) const { return fmaxf(a, b); }
};

/// Combines each run of `Lanes` lanes, which all get the result. The whole warp calls this.
template <int Lanes = kWarp, class T, class Combine>
__device__ __forceinline__ T across_lanes(T value, Combine combine) {
#pragma unroll
  for (int distance = Lanes / 2; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  return value;
}

/// One value for each warp of the largest block.
template <class T>
struct PerWarp {
  T at[32];
};

/// Every thread gets the result. `scratch` serves one call.
template <class T, class Combine>
__device__ __forceinline__ T across_block(T value, Combine combine, PerWarp<T>& scratch) {
  value = across_lanes(value, combine);
  if (lane() == 0) scratch.at[warp_in_block()] = value;
  __syncthreads();
  value = scratch.at[0];
  for (unsigned warp = 1; warp < blockDim.x / kWarp; ++warp) {
    value = combine(value, scratch.at[warp]);
  }
  return value;
}

}  // namespace trainer::kernels::cuda
