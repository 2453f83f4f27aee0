// Chooses a grouped matmul, and has the one with fp32 arithmetic.

#include "kernels/cuda/grouped_matmul.cuh"

namespace trainer::kernels::cuda {
namespace {

constexpr int kSide = 64;
constexpr int kStep = 16;
constexpr int kOwn = 4;  ///< A thread makes a square of this side.
static_assert(kSide / kOwn * (kSide / kOwn) == kThreads);

struct Operand {
  /// Depths from `first` on, with zeros outside `part`. Its rows are depths if it is `by_depth`.
  __device__ __forceinline__ void load(const Matrix& part, bool by_depth, int first) {
#pragma unroll
    for (int done = 0; done < kStep * kSide; done += kThreads) {
      const int index = done + thread_in_block();
      const int k = by_depth ? index / kSide : index % kStep;
      const int side = by_depth ? index % kSide : index / kStep;
      const int row = by_depth ? first + k : side;
      const int col = by_depth ? side : first + k;
      at[k][side] = row < part.rows && col < part.cols ? part.row<float>(row)[col] : 0.0F;
    }
  }

  alignas(16) float at[kStep][kSide + 4];
};

struct Operands {
  Operand a, b;
};

__global__ void __launch_bounds__(kThreads) multiply_in_fp32(GroupedMatmul call, GroupTiles tiles) {
  auto& [a, b] = shared<Operands>();
  const GroupTile tile = tiles.own(call);
  if (tile.out.rows == 0) return;
  const int top = thread_in_block() / (kSide / kOwn) * kOwn;
  const int left = thread_in_block() % (kSide / kOwn) * kOwn;
  const int rows = left < tile.out.cols ? static_cast<int>(tile.out.rows) - top : 0;
  float sums[kOwn][kOwn] = {};
  for (int first = 0; first < tile.depth; first += kStep) {
    a.load(tile.a, call.transpose_a, first);
    b.load(tile.b, !call.transpose_b, first);
    __syncthreads();
#pragma unroll 4
    for (int k = 0; k < (rows > 0 ? kStep : 0); ++k) {
#pragma unroll
      for (int i = 0; i < kOwn * kOwn; ++i)
        sums[i / kOwn][i % kOwn] += a.at[k][top + i / kOwn] * b.at[k][left + i % kOwn];
    }
    __syncthreads();
  }
#pragma unroll
  for (int i = 0; i < kOwn * kOwn; ++i) {
    if (i / kOwn >= rows || left + i % kOwn >= tile.out.cols) continue;
    float& out = tile.out.row<float>(top + i / kOwn)[left + i % kOwn];
    out = call.scale * sums[i / kOwn][i % kOwn] + (call.accumulate ? out : 0.0F);
  }
}

/// An adapter's narrow matmuls would leave most of its tiles empty, and are bound by memory anyway.
bool suits_wgmma(const GroupedMatmul& call, Queue queue) {
  return queue.capability == 90 && call.out.cols > 128 && call.a.cols > 64 &&
         WholePacks::suit({call.a}) && has_whole_packs_in_b(call);
}

}  // namespace

void run(const GroupedMatmul& call, Queue queue) {
  if (call.out.count() == 0) return;
  if (call.a.dtype == DType::BF16) {
    return suits_wgmma(call, queue) ? multiply_groups_with_wgmma(call, queue)
                                    : multiply_groups_with_mma(call, queue);
  }
  const GroupTiles tiles(call, kSide, kSide);
  launch(multiply_in_fp32, {tiles.blocks(), kThreads, sizeof(Operands)}, queue, call, tiles);
}

}  // namespace trainer::kernels::cuda
