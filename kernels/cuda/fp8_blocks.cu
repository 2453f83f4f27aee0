// Casts to FP8 with a scale for each row or block. A tile holds whole blocks, but only a part of
// each row, so rows take a pass of their own for their maxima.

#include "kernels/cuda/fp8_tile.cuh"

namespace trainer::kernels::cuda {
namespace {

static_assert(kTile == ScaleLayout::kSide);

struct BlockScratch {
  TransposedTile transposed;
  float column_peaks[kWarps][kPack][kSide];
};

/// A thread's square of values, with zeros outside the matrix.
struct Square {
  template <class Packs>
  __device__ __forceinline__ static Square load(const Matrix& in, const Tile& tile) {
    Square square{};
    if (tile.col() >= in.cols) return square;
#pragma unroll
    for (int i = 0; i < kPack; ++i) {
      const Pack pack = Packs::load(in, lesser(tile.row() + i, in.rows - 1), tile.col());
      square.rows[i] = tile.row() + i < in.rows ? pack : Pack{};
    }
    return square;
  }

  /// The amax of each of its rows over the tile's width.
  __device__ __forceinline__ Pack row_peaks() const {
    return pack_of(
        [&](int i) { return across_lanes<kSide>(raise_peak(0.0F, rows[i]), Greatest{}); });
  }

  /// The amax of each of its columns over the tile's height. The whole block calls this, once.
  __device__ __forceinline__ Pack column_peaks(const Tile& tile) const {
    auto& peaks = shared<BlockScratch>().column_peaks;
#pragma unroll
    for (int i = 0; i < kPack; ++i) {
      float peak = raise_peak(0.0F, pack_of([&](int row) { return rows[row][i]; }));
      peak = fmaxf(peak, __shfl_xor_sync(kAllLanes, peak, kSide));
      if (lane() < kSide) peaks[warp_in_block()][i][tile.x] = peak;
    }
    __syncthreads();
    static_assert(kWarps == kPack);
    return pack_of([&](int i) {
      return raise_peak(0.0F, pack_of([&](int warp) { return peaks[warp][i][tile.x]; }));
    });
  }

  Pack rows[kPack];
};

template <class Packs>
__global__ void __launch_bounds__(kThreads, 2) find_line_peaks(Fp8BlockCast call, float* peaks) {
  const Tile tile(call.cols());
  const Square square = Square::load<Packs>(call.in, tile);
  const Pack rows = square.row_peaks();
  const Pack columns = square.column_peaks(tile);
#pragma unroll
  for (int i = 0; i < kPack; ++i) {
    if (tile.x == 0 && tile.row() < call.rows()) raise_amax(peaks + tile.row() + i, rows[i]);
    if (tile.y == 0 && tile.col() < call.cols())
      raise_amax(peaks + call.rows() + tile.col() + i, columns[i]);
  }
}

/// Writes the inverses of the scales of eight rows of `out`, and returns the scales.
__device__ __forceinline__ Pack settle_scales(const Pack& peaks, ScaleBlock block,
                                              const Matrix& out, int64_t row, int64_t col,
                                              float* inverse_scales) {
  const Pack scales = pack_of([&](int i) { return power_of_two_scale(peaks[i]); });
  const bool square = block == ScaleBlock::Square128;
  const bool first =
      (block == ScaleBlock::Row ? col : col % kTile) == 0 && (!square || row % kTile == 0);
  if (first && row < out.rows) {
    const int64_t index = ScaleLayout{block, out.rows, out.cols}.index(row, col);
    store_elements(inverse_scales + index, square ? 1 : kPack,
                   pack_of([&](int i) { return 1.0F / scales[i]; }));
  }
  return scales;
}

template <class Packs>
__global__ void __launch_bounds__(kThreads, kCastBlocksAtOnce)
    cast_blocks(Fp8BlockCast call, const float* line_peaks) {
  const Tile tile(call.cols());
  const Square square = Square::load<Packs>(call.in, tile);
  Pack row_peaks;
  Pack column_peaks;
  if (call.block == ScaleBlock::Row) {
    row_peaks = load(as_row(line_peaks, call.rows()), 0, tile.row());
    column_peaks = load(as_row(line_peaks + call.rows(), call.cols()), 0, tile.col());
  } else {
    row_peaks = square.row_peaks();
    column_peaks = square.column_peaks(tile);
  }
  if (call.block == ScaleBlock::Square128) {
    const float peak = across_lanes<kSide>(raise_peak(0.0F, column_peaks), Greatest{});
    row_peaks = column_peaks = pack_of([&](int /*i*/) { return peak; });
  }

  Codes codes[kPack];
  if (call.out) {
    const Pack scales =
        settle_scales(row_peaks, call.block, call.out, tile.row(), tile.col(), call.inverse_scales);
#pragma unroll
    for (int i = 0; i < kPack; ++i) codes[i] = encode<E4m3>(square.rows[i] * scales[i]);
    store_square(call.out, tile.row(), tile.col(), codes);
  }
  if (call.transposed) {
    const Pack scales = settle_scales(column_peaks, call.block, call.transposed, tile.col(),
                                      tile.row(), call.transposed_inverse_scales);
#pragma unroll
    for (int i = 0; i < kPack; ++i) codes[i] = encode<E4m3>(square.rows[i] * scales);
    tile.store_transposed(call.transposed, codes, shared<BlockScratch>().transposed);
  }
}

template <class Packs>
void cast_with(const Fp8BlockCast& call, Queue queue) {
  const Grid grid{Tile::count(call.rows(), call.cols()), kThreads, sizeof(BlockScratch)};
  auto* line_peaks = static_cast<float*>(queue.workspace);
  if (call.block == ScaleBlock::Row) {
    run(Zero{line_peaks, workspace_bytes(call)}, queue);
    launch(find_line_peaks<Packs>, grid, queue, call, line_peaks);
  }
  launch(cast_blocks<Packs>, grid, queue, call, line_peaks);
}

}  // namespace

void run(const Fp8BlockCast& call, Queue queue) {
  if (call.in.count() == 0) return;
  WholePacks::suit({call.in}) ? cast_with<WholePacks>(call, queue)
                              : cast_with<AnyPacks>(call, queue);
}

}  // namespace trainer::kernels::cuda
