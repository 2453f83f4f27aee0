// The kernels of attention_bf16.cuh on mma.sync, which every supported GPU has.

#include "kernels/cuda/attention_bf16.cuh"

namespace trainer::kernels::cuda {

template <int Width, int Threads>
struct Mma {
  static constexpr int kWidth = Width;
  static constexpr int kThreads = Threads;
  // Any more would spill registers or, at a width of 256, overflow shared memory.
  static constexpr int kBlocks = Width == 256 ? 1 : 256 / Threads;
  static constexpr Tiling kForward{Width == 256 ? 32 : 64, Width == 64 ? 3 : kBlocks};
  static constexpr Tiling kQueries{4096 / Width, kBlocks};
  static constexpr Tiling kKeys = kQueries;
  static constexpr int kMaxSharedBytes = 99 << 10;  // of sm_86, sm_89 and sm_120

  __device__ __forceinline__ static void publish_tiles() {}
  template <int Pending, class... Sums>
  __device__ __forceinline__ static void finish(Sums&... /*sums*/) {}

  template <int Rows, int Cols>
  __device__ __forceinline__ static void start_dot_products(WarpRows<Cols>& sums,
                                                            SharedTile<Rows, Width>& a,
                                                            SharedTile<Cols, Width>& b) {
    sums = {};
#pragma unroll
    for (int k = 0; k < Width; k += 16) {
      uint32_t left[4];
      load_matrices<false>(left,
                           a.at(warp_in_block() * kWarpRows + lane() % 16, k, lane() / 16 * 8));
      const Bf16* first = b.at(lane() / 16 * 8 + lane() % 8, k, lane() / 8 % 2 * 8);
#pragma unroll
      for (int n = 0; n < Cols; n += 16) {
        uint32_t right[4];
        load_matrices<false>(right, first + n * b.kPanelCols);
        multiply_add(sums.at[n / 8], left, right[0], right[1]);
        multiply_add(sums.at[n / 8 + 1], left, right[2], right[3]);
      }
    }
  }

  template <int Depth>
  __device__ __forceinline__ static void start_adding(WarpRows<Width>& sums,
                                                      const WarpOperand<Depth>& a,
                                                      SharedTile<Depth, Width>& b) {
    const int own = unhoisted_thread() & (kWarp - 1);
#pragma unroll
    for (int k = 0; k < Depth; k += 16) {
#pragma unroll
      for (int n = 0; n < Width; n += 16) {
        uint32_t right[4];
        load_matrices<true>(right, b.at(own % 16, n, own / 16 * 8) + k * b.kPanelCols);
        multiply_add(sums.at[n / 8], a.at[k / 16], right[0], right[1]);
        multiply_add(sums.at[n / 8 + 1], a.at[k / 16], right[2], right[3]);
      }
    }
  }
};

// Where two blocks of four warps would overflow that shared memory, one block of eight shares its
// streamed tiles. A multiprocessor then has eight warps to hide latency with, on any GPU.
template <int Width>
using Forward = Mma<Width, Width == 128 ? 256 : 128>;
template <int Width>
using Backward = Mma<Width, Width <= 128 ? 256 : 128>;
/// For generation, where all warps but one would have no query.
template <int Width>
using FewQueries = Mma<Width, 128>;

template <class Cores, class Scratch>
constexpr int kResidentWarps = (100 << 10) / (sizeof(Scratch) + 1024) * Cores::kThreads / kWarp;
template <int Width>
constexpr bool kHasEightWarps =
    kResidentWarps<Forward<Width>, ForwardScratch<Forward<Width>>> >= 8 &&
    kResidentWarps<Backward<Width>, QueryScratch<Backward<Width>>> >= 8 &&
    kResidentWarps<Backward<Width>, KeyScratch<Backward<Width>>> >= 8;
static_assert(kHasEightWarps<64> && kHasEightWarps<128>);

void attend_with_mma(const Attention& call, Queue queue) {
  call.seq_len <= 64 ? attend_on<FewQueries>(call, queue) : attend_on<Forward>(call, queue);
}

void attend_with_mma(const AttentionBackward& call, const float* corrections, int splits,
                     Queue queue) {
  attend_on<Backward>(call, corrections, splits, queue);
}

}  // namespace trainer::kernels::cuda
