// The kernel of grouped_matmul_bf16.cuh on Hopper's wgmma. Each of two warpgroups makes 64 x 256
// sums: L2 could not feed a smaller tile. One stage's matmuls run on while the next one's start.

#include "kernels/cuda/grouped_matmul_bf16.cuh"
#include "kernels/cuda/hardware_sm90.cuh"

namespace trainer::kernels::cuda {
namespace {

struct WgmmaTile {
  static constexpr int kRows = 128;
  static constexpr int kCols = 256;
  static constexpr int kThreads = 256;
  static constexpr int kStages = 4;
  static constexpr int kAhead = 2;
  [[maybe_unused]] static constexpr int kBlocksAtOnce = 1;
  static constexpr bool kTakesAnyRows = false;
  static constexpr int kMaxSharedBytes = 227 << 10;

  /// Pinned, or the zeros would be written between the wgmmas, which would serialize them.
  __device__ __forceinline__ WgmmaTile() : sums{} { pin_sums(sums.at); }

  __device__ __forceinline__ static void publish_tiles() { publish_to_wgmma(); }
  __device__ __forceinline__ void finish() {
    finish_wgmma_groups<0>();
    pin_sums(sums.at);
  }

  template <bool AByDepth, bool BByDepth>
  __device__ __forceinline__ void start_adding(StagedOperand<kRows, AByDepth>& a,
                                               StagedOperand<kCols, BByDepth>& b) {
    const uint64_t left = AByDepth ? a.tile.descriptor(0, warpgroup())
                                   : a.tile.descriptor(warpgroup() * 4 * kWarpRows);
    const uint64_t right = b.tile.descriptor();
    open_wgmma_group();
#pragma unroll
    for (int k = 0; k < kStageDepth; k += 16) {
      wgmma_dot<AByDepth, BByDepth>(
          sums.at, left + (AByDepth ? a.tile.offset(k, 0) : a.tile.offset(0, k)),
          right + (BByDepth ? b.tile.offset(k, 0) : b.tile.offset(0, k)), true);
    }
    close_wgmma_group();
    finish_wgmma_groups<1>();
  }

  __device__ __forceinline__ void write(StagedSums<kRows, kCols>& staged) const {
    staged.put(sums, warp_in_block() * kWarpRows, 0);
  }

  WarpRows<kCols> sums;
};

}  // namespace

void multiply_groups_with_wgmma(const GroupedMatmul& call, Queue queue) {
  multiply_groups_on<WgmmaTile>(call, queue);
}

}  // namespace trainer::kernels::cuda
