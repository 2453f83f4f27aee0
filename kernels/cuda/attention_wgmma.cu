// The kernels of attention_bf16.cuh on Hopper's wgmma. Two warpgroups share each streamed tile,
// since L2 could not feed them one each.

#include "kernels/cuda/attention_bf16.cuh"
#include "kernels/cuda/hardware_sm90.cuh"

namespace trainer::kernels::cuda {
namespace {

template <int Width>
struct Wgmma {
  static constexpr int kWidth = Width;
  static constexpr int kThreads = 256;
  static constexpr Tiling kForward = Width == 64 ? Tiling{64, 2} : Tiling{16384 / Width, 1};
  static constexpr Tiling kQueries{8192 / Width, 1};
  static constexpr Tiling kKeys{Width == 256 ? 32 : 64, 1};
  static constexpr int kMaxSharedBytes = 227 << 10;

  __device__ __forceinline__ static void publish_tiles() { publish_to_wgmma(); }
  template <int Pending, class... Sums>
  __device__ __forceinline__ static void finish(Sums&... sums) {
    finish_wgmma_groups<Pending>();
    (pin_sums(sums.at), ...);
  }

  template <int Rows, int Cols>
  __device__ __forceinline__ static void start_dot_products(WarpRows<Cols>& sums,
                                                            SharedTile<Rows, Width>& a,
                                                            SharedTile<Cols, Width>& b) {
    const uint64_t left = a.descriptor(warpgroup() * 4 * kWarpRows);
    const uint64_t right = b.descriptor();
    open_wgmma_group();
#pragma unroll
    for (int k = 0; k < Width; k += 16)
      wgmma_dot(sums.at, left + a.offset(0, k), right + b.offset(0, k), k > 0);
    close_wgmma_group();
  }

  template <int Depth>
  __device__ __forceinline__ static void start_adding(WarpRows<Width>& sums,
                                                      const WarpOperand<Depth>& a,
                                                      SharedTile<Depth, Width>& b) {
    const uint64_t right = b.descriptor();
    pin_sums(sums.at);
    open_wgmma_group();
#pragma unroll
    for (int k = 0; k < Depth; k += 16) wgmma_add(sums.at, a.at[k / 16], right + b.offset(k, 0));
    close_wgmma_group();
  }
};

}  // namespace

void attend_with_wgmma(const Attention& call, Queue queue) { attend_on<Wgmma>(call, queue); }

void attend_with_wgmma(const AttentionBackward& call, const float* corrections, int splits,
                       Queue queue) {
  attend_on<Wgmma>(call, corrections, splits, queue);
}

}  // namespace trainer::kernels::cuda
