#pragma once

// Plain twins of CUDA's built-in functions and of kernels/cuda/hardware.cuh. The host compiler
// reads this before each .cu file.

#include <algorithm>
#include <cmath>
#include <tuple>

#include "kernels/api/small_float.h"
#include "tests/cuda/emulator/emulator.h"
#include "tests/cuda/emulator/threads.h"

#undef __forceinline__
#undef __launch_bounds__
#define __forceinline__ inline
#define __launch_bounds__(...)

namespace trainer::emulator {

inline void require_all_lanes(unsigned mask) {
  if (mask != 0xFFFFFFFFU) fault("a partial lane mask is not emulated");
}

inline void require_aligned(const void* address, size_t bytes) {
  if (reinterpret_cast<uintptr_t>(address) % bytes != 0) fault("misaligned address");
}

inline void require_shared_row(const void* address) {
  require_aligned(address, 16);
  if (!is_shared(address, 16)) fault("an address that must be in shared memory is not");
}

template <class Record>
Record& record_of(void* const* records, int lane) {
  return *static_cast<Record*>(records[lane]);
}

}  // namespace trainer::emulator

inline void __syncthreads() { trainer::emulator::meet_block(); }

inline void __syncwarp() {
  trainer::emulator::meet_warp([](void* const* /*records*/) {}, nullptr);
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int distance) {
  using namespace trainer::emulator;
  require_all_lanes(mask);
  struct Record {
    T given, taken;
    int distance;
  } own{value, value, distance};
  meet_warp(
      [](void* const* records) {
        for (int lane = 0; lane < kLanes; ++lane) {
          auto& record = record_of<Record>(records, lane);
          record.taken = record_of<Record>(records, lane ^ record.distance).given;
        }
      },
      &own);
  return own.taken;
}

inline unsigned __ballot_sync(unsigned mask, bool vote) {
  using namespace trainer::emulator;
  require_all_lanes(mask);
  unsigned own = vote ? 1 : 0;
  meet_warp(
      [](void* const* records) {
        unsigned votes = 0;
        for (int lane = 0; lane < kLanes; ++lane)
          votes |= record_of<unsigned>(records, lane) << lane;
        for (int lane = 0; lane < kLanes; ++lane) record_of<unsigned>(records, lane) = votes;
      },
      &own);
  return own;
}

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  const uint64_t bytes = uint64_t{high} << 32 | low;
  unsigned result = 0;
  for (int i = 0; i < 4; ++i)
    result |= static_cast<unsigned>(bytes >> (8 * (selector >> (4 * i) & 7)) & 0xFF) << (8 * i);
  return result;
}

inline int __ffs(int bits) { return __builtin_ffs(bits); }

// There is no twin of atomicAdd, so a kernel that would not repeat does not compile.
inline void atomicMax(int* address, int value) { *address = std::max(*address, value); }

namespace trainer::kernels::cuda {

template <class... Parameters, class... Arguments>
cudaError_t start_grid(void (*kernel)(Parameters...), unsigned blocks, unsigned threads,
                       size_t shared_bytes, cudaStream_t stream, const Arguments&... arguments) {
  static_assert((sizeof(Parameters) + ... + 0) <= 4096, "the limit on a kernel's parameters");
  return emulator::enqueue_grid(
      reinterpret_cast<const void*>(kernel), blocks, threads, shared_bytes, stream,
      [kernel, kept = std::tuple<Parameters...>(arguments...)] { std::apply(kernel, kept); });
}

template <class Layout>
Layout& shared() {
  return *static_cast<Layout*>(emulator::shared_memory(sizeof(Layout)));
}

inline int unhoisted_thread() { return static_cast<int>(threadIdx.x); }

template <class Word>
Word read_aligned(const void* from) {
  emulator::require_aligned(from, sizeof(Word));
  Word word;
  std::memcpy(&word, from, sizeof word);
  return word;
}

template <class Word>
void write_aligned(void* to, Word word) {
  emulator::require_aligned(to, sizeof(Word));
  std::memcpy(to, &word, sizeof word);
}

inline float fast_exp2(float x) { return x < -126.0F ? 0.0F : std::exp2(x); }

inline uint32_t bf16_pair(float low, float high) {
  return Bf16::from(low).bits | uint32_t{Bf16::from(high).bits} << 16;
}

template <class Format>
uint32_t fp8_pair(float low, float high) {
  return Format::from(low).bits | uint32_t{Format::from(high).bits} << 8;
}

inline uint32_t shared_address(const void* data) {
  if (!emulator::is_shared(data, 1))
    emulator::fault("an address that must be in shared memory is not");
  return static_cast<const std::byte*>(data) - static_cast<std::byte*>(emulator::shared_memory(0));
}

template <int Bytes>
void start_copy(void* to, const void* from, bool present) {
  emulator::require_aligned(from, Bytes);
  if (shared_address(to) % Bytes != 0) emulator::fault("misaligned address");
  emulator::defer_copy(to, present ? from : nullptr, Bytes);
}

inline void close_copy_group() { emulator::close_deferred_copies(); }
template <int Pending>
void finish_copy_groups() {
  emulator::finish_deferred_copies(Pending);
}
inline void finish_copies() {
  close_copy_group();
  finish_copy_groups<0>();
}

void load_four_matrices(uint32_t (&pairs)[4], const void* row, bool transpose);

template <bool Transpose>
void load_matrices(uint32_t (&pairs)[4], const void* row) {
  load_four_matrices(pairs, row, Transpose);
}

void multiply_add(float (&sum)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1);

inline int warpgroup() { return static_cast<int>(threadIdx.x / 128); }
inline void publish_to_wgmma() { emulator::has_unpublished_copies() = false; }
template <int Blocks>
void pin_sums(float (&/*sum*/)[Blocks][4]) {}
inline void open_wgmma_group() {}
void close_wgmma_group();
void finish_wgmma_groups(int pending);
struct WgmmaOperand {
  uint64_t descriptor;
  bool by_depth;
};
/// `fragments`, if there are any, replace `a`.
void start_wgmma(float* sum, int cols, const uint32_t* fragments, WgmmaOperand a, WgmmaOperand b,
                 bool add);

template <int Pending>
void finish_wgmma_groups() {
  finish_wgmma_groups(Pending);
}
template <bool AByDepth = false, bool BByDepth = false, int Blocks>
void wgmma_dot(float (&sum)[Blocks][4], uint64_t a, uint64_t b, bool add) {
  start_wgmma(&sum[0][0], 8 * Blocks, nullptr, {a, AByDepth}, {b, BByDepth}, add);
}
template <int Blocks>
void wgmma_add(float (&sum)[Blocks][4], const uint32_t (&a)[4], uint64_t b) {
  start_wgmma(&sum[0][0], 8 * Blocks, a, {}, {b, true}, true);
}

}  // namespace trainer::kernels::cuda
