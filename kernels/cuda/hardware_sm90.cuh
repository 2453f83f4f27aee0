#pragma once

// Hopper's warpgroup matmul (wgmma), for sources that are compiled for sm_90a alone. As with
// hardware.cuh, tests/cuda/emulator/hardware.h gives each name a plain twin.

#include "kernels/cuda/hardware.cuh"

#ifdef __CUDACC__

namespace trainer::kernels::cuda {

#define TRAINER_SUMS_4(i) "+f"(sum[i][0]), "+f"(sum[i][1]), "+f"(sum[i][2]), "+f"(sum[i][3])
#define TRAINER_SUMS_16(i) \
  TRAINER_SUMS_4(i), TRAINER_SUMS_4(i + 1), TRAINER_SUMS_4(i + 2), TRAINER_SUMS_4(i + 3)
#define TRAINER_SUMS_32(i) TRAINER_SUMS_16(i), TRAINER_SUMS_16(i + 4)
#define TRAINER_SUMS_64(i) TRAINER_SUMS_32(i), TRAINER_SUMS_32(i + 8)
#define TRAINER_SUMS_128(i) TRAINER_SUMS_64(i), TRAINER_SUMS_64(i + 16)
#define TRAINER_LIST_16 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define TRAINER_LIST_32 \
  TRAINER_LIST_16       \
  ", "                  \
  "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define TRAINER_LIST_64                                                              \
  TRAINER_LIST_32                                                                    \
  ", "                                                                               \
  "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, " \
  "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define TRAINER_LIST_128                                                                       \
  TRAINER_LIST_64                                                                              \
  ", "                                                                                         \
  "%64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, "           \
  "%80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, "           \
  "%96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, "     \
  "%111, "                                                                                     \
  "%112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, " \
  "%127"
#define TRAINER_WGMMA(cols, sums) \
  "wgmma.mma_async.sync.aligned.m64n" #cols "k16.f32.bf16.bf16 {" TRAINER_LIST_##sums "}, "

// The last arguments are the names of the operands that follow the sums.
#define TRAINER_DOT(cols, sums, descriptors, adds, transposes)                              \
  asm volatile("{ .reg .pred add; setp.ne.b32 add, " adds ", 0; " TRAINER_WGMMA(cols, sums) \
                   descriptors ", add, 1, 1, " transposes "; }"                             \
               : TRAINER_SUMS_##sums(0)                                                     \
               : "l"(a), "l"(b), "r"(int{add}), "n"(int{AByDepth}), "n"(int{BByDepth}))
#define TRAINER_ADD(cols, sums, operands)                         \
  asm volatile(TRAINER_WGMMA(cols, sums) operands ", 1, 1, 1, 1;" \
               : TRAINER_SUMS_##sums(0)                           \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b))

/// The thread's warpgroup, in a way that tells the compiler that the whole warp has one value.
__device__ __forceinline__ int warpgroup() {
  return __shfl_sync(0xFFFFFFFFU, threadIdx.x / 128, 0);
}

/// Lets wgmma read what this thread has written to shared memory. A barrier must follow.
__device__ __forceinline__ void publish_to_wgmma() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

/// Keeps the compiler from moving any use of these sums across this point.
template <int Blocks>
__device__ __forceinline__ void pin_sums(float (&sum)[Blocks][4]) {
#pragma unroll
  for (int i = 0; i < Blocks; ++i) asm volatile("" : TRAINER_SUMS_4(i)::"memory");
}

/// The wgmmas between these two calls are one group, which runs behind the threads.
__device__ __forceinline__ void open_wgmma_group() {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}
__device__ __forceinline__ void close_wgmma_group() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

/// Waits for all but the newest `Pending` groups.
template <int Pending>
__device__ __forceinline__ void finish_wgmma_groups() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

/// Four warps make sum (64 x 8 Blocks) = or += a (64 x 16) times the transpose of b. The operands
/// are descriptors of BF16 in shared memory, where one that is "by depth" is stored transposed.
/// Each warp has 16 rows, laid out as in multiply_add.
template <bool AByDepth = false, bool BByDepth = false, int Blocks>
__device__ __forceinline__ void wgmma_dot(float (&sum)[Blocks][4], uint64_t a, uint64_t b,
                                          bool add) {
  static_assert(Blocks == 4 || Blocks == 8 || Blocks == 16 || Blocks == 32);
  if constexpr (Blocks == 4) TRAINER_DOT(32, 16, "%16, %17", "%18", "%19, %20");
  if constexpr (Blocks == 8) TRAINER_DOT(64, 32, "%32, %33", "%34", "%35, %36");
  if constexpr (Blocks == 16) TRAINER_DOT(128, 64, "%64, %65", "%66", "%67, %68");
  if constexpr (Blocks == 32) TRAINER_DOT(256, 128, "%128, %129", "%130", "%131, %132");
}

/// Likewise, sum += a times b (16 x 8 Blocks), with `a` in registers as in multiply_add.
template <int Blocks>
__device__ __forceinline__ void wgmma_add(float (&sum)[Blocks][4], const uint32_t (&a)[4],
                                          uint64_t b) {
  static_assert(Blocks == 8 || Blocks == 16 || Blocks == 32);
  if constexpr (Blocks == 8) TRAINER_ADD(64, 32, "{%32, %33, %34, %35}, %36");
  if constexpr (Blocks == 16) TRAINER_ADD(128, 64, "{%64, %65, %66, %67}, %68");
  if constexpr (Blocks == 32) TRAINER_ADD(256, 128, "{%128, %129, %130, %131}, %132");
}

#undef TRAINER_SUMS_4
#undef TRAINER_SUMS_16
#undef TRAINER_SUMS_32
#undef TRAINER_SUMS_64
#undef TRAINER_SUMS_128
#undef TRAINER_LIST_16
#undef TRAINER_LIST_32
#undef TRAINER_LIST_64
#undef TRAINER_LIST_128
#undef TRAINER_WGMMA
#undef TRAINER_DOT
#undef TRAINER_ADD

}  // namespace trainer::kernels::cuda

#endif
