#pragma once

// The grouped matmul on tensor cores. Its operands pass through a ring of stages, of which
// Cores::kAhead are loading while one is used.
//
// `Cores` holds a tile's sums, and does the matmuls, which may run behind the threads:
//   start_adding(a, b)   adds a stage's product, and frees the stage kStages - kAhead - 1 before it
//   finish()             waits for all of them
//   publish_tiles()      comes between loading a tile and the barrier before its use
//   write(staged)        writes the sums to shared memory

#include <type_traits>

#include "kernels/cuda/grouped_matmul.cuh"
#include "kernels/cuda/tensor_cores.cuh"

namespace trainer::kernels::cuda {

constexpr int kStageDepth = 64;

/// One stage of an operand, as it is stored: `ByDepth` if its rows are depths.
template <int Side, bool ByDepth>
struct StagedOperand {
  template <class Cores>
  __device__ __forceinline__ void start_loading(const Matrix& part, int first, bool is_whole) {
    const HeadRows rest{part.row<Bf16>(ByDepth ? first : 0) + (ByDepth ? 0 : first), part.stride,
                        static_cast<int>(part.rows) - (ByDepth ? first : 0),
                        static_cast<int>(part.cols) - (ByDepth ? 0 : first)};
    if constexpr (Cores::kTakesAnyRows) {
      if (!is_whole) return tile.template load_unaligned<Cores::kThreads>(rest);
    }
    tile.template start_loading<Cores::kThreads>(rest, 0);
  }

  std::conditional_t<ByDepth, SharedTile<kStageDepth, Side>, SharedTile<Side, kStageDepth>> tile;
};

/// A tile's sums on their way out, so that they leave in whole packs.
template <int Rows, int Cols>
struct StagedSums {
  /// A warp puts its sums from this row and column on.
  template <int Width>
  __device__ __forceinline__ void put(const WarpRows<Width>& sums, int top, int left) {
#pragma unroll
    for (int i = 0; i < Width / 4; ++i) {
      const float* pair = &sums.at[i / 2][i % 2 * 2];
      write_aligned(&at[top + lane() / 4 + i % 2 * 8][left + i / 2 * 8 + sums.first_col()],
                    float2{pair[0], pair[1]});
    }
  }

  template <class T, int Threads>
  __device__ __forceinline__ void write(const Matrix& out, float scale, bool accumulate) const {
    constexpr int kRowsAtOnce = Threads * kPack / Cols;
    constexpr int kBatch = 4;  // of reads in flight
    const int col = thread_in_block() * kPack % Cols;
    const int count = columns_from(out, col);
    if (count <= 0) return;
    const auto rows = static_cast<int>(out.rows);
    int row = thread_in_block() * kPack / Cols;
    const bool is_whole = count == kPack && is_aligned(out.data) && out.stride % kPack == 0;
#pragma unroll 1
    for (; is_whole && row + (kBatch - 1) * kRowsAtOnce < rows; row += kBatch * kRowsAtOnce) {
      Pack old[kBatch] = {};
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (accumulate) old[i] = read_pack(out.row<T>(row + i * kRowsAtOnce) + col);
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const int line = row + i * kRowsAtOnce;
        write_pack(out.row<T>(line) + col, read_pack(&at[line][col]) * scale + old[i]);
      }
    }
#pragma unroll 1
    for (; row < rows; row += kRowsAtOnce) {
      T* to = out.row<T>(row) + col;
      const Pack old = accumulate ? load_elements(to, count, 0.0F) : Pack{};
      store_elements(to, count, read_pack(&at[row][col]) * scale + old);
    }
  }

  alignas(16) float at[Rows][Cols + 8];  ///< The padding spreads a warp's rows over the banks.
};

template <class Cores, bool AByDepth, bool BByDepth>
union GroupScratch {
  struct {
    StagedOperand<Cores::kRows, AByDepth> a;
    StagedOperand<Cores::kCols, BByDepth> b;
  } stages[Cores::kStages];
  StagedSums<Cores::kRows, Cores::kCols> sums;
};

template <class Cores, bool AByDepth, bool BByDepth>
__global__ void __launch_bounds__(Cores::kThreads, Cores::kBlocksAtOnce)
    multiply_groups(GroupedMatmul call, GroupTiles tiles, bool a_is_whole, bool b_is_whole) {
  auto& scratch = shared<GroupScratch<Cores, AByDepth, BByDepth>>();
  const GroupTile tile = tiles.own(call);
  if (tile.out.rows == 0) return;
  const auto steps = static_cast<unsigned>(ceil_div(tile.depth, kStageDepth));
  const auto start_loading = [&](unsigned step) {
    if (step < steps) {
      auto& stage = scratch.stages[step % Cores::kStages];
      stage.a.template start_loading<Cores>(tile.a, step * kStageDepth, a_is_whole);
      stage.b.template start_loading<Cores>(tile.b, step * kStageDepth, b_is_whole);
    }
    close_copy_group();
  };

#pragma unroll 1
  for (unsigned step = 0; step < Cores::kAhead; ++step) start_loading(step);
  Cores cores{};
#pragma unroll 1
  for (unsigned step = 0; step < steps; ++step) {
    finish_copy_groups<Cores::kAhead - 1>();
    Cores::publish_tiles();
    __syncthreads();
    start_loading(step + Cores::kAhead);
    auto& stage = scratch.stages[step % Cores::kStages];
    cores.start_adding(stage.a, stage.b);
  }
  cores.finish();

  __syncthreads();
  cores.write(scratch.sums);
  __syncthreads();
  if (call.out.dtype == DType::BF16) {
    scratch.sums.template write<Bf16, Cores::kThreads>(tile.out, call.scale, call.accumulate);
  } else {
    scratch.sums.template write<float, Cores::kThreads>(tile.out, call.scale, call.accumulate);
  }
}

template <class Cores, bool AByDepth, bool BByDepth>
void launch_groups(const GroupedMatmul& call, Queue queue) {
  using Scratch = GroupScratch<Cores, AByDepth, BByDepth>;
  static_assert(sizeof(Scratch) <= Cores::kMaxSharedBytes);
  const GroupTiles tiles(call, Cores::kRows, Cores::kCols);
  launch(multiply_groups<Cores, AByDepth, BByDepth>,
         {tiles.blocks(), Cores::kThreads, sizeof(Scratch)}, queue, call, tiles,
         WholePacks::suit({call.a}), has_whole_packs_in_b(call));
}

template <class Cores>
void multiply_groups_on(const GroupedMatmul& call, Queue queue) {
  if (call.transpose_a) return launch_groups<Cores, true, true>(call, queue);
  if (call.transpose_b) return launch_groups<Cores, false, false>(call, queue);
  launch_groups<Cores, false, true>(call, queue);
}

}  // namespace trainer::kernels::cuda
