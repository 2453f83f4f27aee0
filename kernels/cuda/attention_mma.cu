// The kernels of attention_bf16.cuh on mma.sync, which every supported GPU has.

#include "kernels/cuda/attention_bf16.cuh"

namespace trainer::kernels::cuda {
namespace {

template <int Width>
struct Mma {
  static constexpr int kWidth = Width;
  static constexpr int kThreads = 128;
  // Any more would spill registers or, at a width of 256, overflow shared memory.
  static constexpr Tiling kForward = Width == 256 ? Tiling{32, 1} : Tiling{64, Width == 64 ? 3 : 2};
  static constexpr Tiling kQueries{4096 / Width, Width == 256 ? 1 : 2};
  static constexpr Tiling kKeys = kQueries;
  static constexpr int kMaxSharedBytes = 99 << 10;  // of sm_86 and sm_89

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

}  // namespace

void attend_with_mma(const Attention& call, Queue queue) { attend_on<Mma>(call, queue); }

void attend_with_mma(const AttentionBackward& call, const float* corrections, int splits,
                     Queue queue) {
  attend_on<Mma>(call, corrections, splits, queue);
}

}  // namespace trainer::kernels::cuda
