// The kernel of grouped_matmul_bf16.cuh on mma.sync. Each of four warps makes a quarter of the
// tile, 64 x 64, so that every fragment that it reads serves four or eight instructions.

#include "kernels/cuda/grouped_matmul_bf16.cuh"

namespace trainer::kernels::cuda {
namespace {

/// Reads 16 rows of op(a), or columns of op(b), at 16 depths. The four 8x8 matrices come in the
/// order of multiply_add's `a`: the second is further along the side, and the third deeper.
template <int Side, bool ByDepth>
__device__ __forceinline__ void read_fragments(uint32_t (&pairs)[4],
                                               StagedOperand<Side, ByDepth>& from, int side,
                                               int k) {
  auto& tile = from.tile;
  if constexpr (ByDepth) {
    load_matrices<true>(pairs, tile.at(lane() / 16 * 8 + lane() % 8, side + lane() / 8 % 2 * 8) +
                                   k * tile.kPanelCols);
  } else {
    load_matrices<false>(pairs, tile.at(lane() % 16, k + lane() / 16 * 8) + side * tile.kPanelCols);
  }
}

struct MmaTile {
  static constexpr int kRows = 128;
  static constexpr int kCols = 128;
  static constexpr int kThreads = 128;
  static constexpr int kStages = 2;
  static constexpr int kAhead = 1;
  [[maybe_unused]] static constexpr int kBlocksAtOnce = 2;
  static constexpr bool kTakesAnyRows = true;
  static constexpr int kMaxSharedBytes = 99 << 10;  // of sm_86 and sm_89
  static constexpr int kQuarter = 64;
  static constexpr int kSlabs = kQuarter / kWarpRows;

  __device__ __forceinline__ static int top() { return warp_in_block() / 2 * kQuarter; }
  __device__ __forceinline__ static int left() { return warp_in_block() % 2 * kQuarter; }
  __device__ __forceinline__ static void publish_tiles() {}
  __device__ __forceinline__ static void finish() {}

  template <class A, class B>
  __device__ __forceinline__ void start_adding(A& a, B& b) {
#pragma unroll
    for (int k = 0; k < kStageDepth; k += 16) {
      uint32_t rows[kSlabs][4];
#pragma unroll
      for (int m = 0; m < kSlabs; ++m) read_fragments(rows[m], a, top() + m * kWarpRows, k);
#pragma unroll
      for (int n = 0; n < kQuarter; n += 16) {
        uint32_t cols[4];
        read_fragments(cols, b, left() + n, k);
#pragma unroll
        for (int m = 0; m < kSlabs; ++m) {
          multiply_add(sums[m].at[n / 8], rows[m], cols[0], cols[2]);
          multiply_add(sums[m].at[n / 8 + 1], rows[m], cols[1], cols[3]);
        }
      }
    }
  }

  __device__ __forceinline__ void write(StagedSums<kRows, kCols>& staged) const {
#pragma unroll
    for (int m = 0; m < kSlabs; ++m) staged.put(sums[m], top() + m * kWarpRows, left());
  }

  WarpRows<kQuarter> sums[kSlabs];
};

}  // namespace

void multiply_groups_with_mma(const GroupedMatmul& call, Queue queue) {
  multiply_groups_on<MmaTile>(call, queue);
}

}  // namespace trainer::kernels::cuda
