// Casts to FP8 and their scaling state. One read of a tile yields its codes, their transpose and
// its greatest magnitude.

#include "kernels/cuda/pack.cuh"

namespace trainer::kernels::cuda {
namespace {

constexpr int kTile = 64;
constexpr int kRun = 16;  ///< Codes that a thread holds: one 16-byte access.
static_assert(kTile * kTile == kThreads * kRun);

struct Codes {
  uint32_t words[kRun / 4];
};

/// The codes whose number i is `formula(i)`.
template <class Formula>
__device__ __forceinline__ Codes codes_of(Formula formula) {
  Codes codes{};
#pragma unroll
  for (int i = 0; i < kRun; ++i) codes.words[i / 4] |= formula(i) << (8 * (i % 4));
  return codes;
}

__device__ __forceinline__ Codes load_codes(const Matrix& matrix, int64_t row, int64_t col) {
  if (row >= matrix.rows) return {};
  const uint8_t* from = matrix.row<uint8_t>(row) + col;
  const int count = columns_from(matrix, col, kRun);
  if (count == kRun && is_aligned(from)) {
    const auto words = read_aligned<uint4>(from);
    return {{words.x, words.y, words.z, words.w}};
  }
  return codes_of([&](int i) { return i < count ? uint32_t{from[i]} : 0U; });
}

__device__ __forceinline__ void store_codes(const Matrix& matrix, int64_t row, int64_t col,
                                            const Codes& codes) {
  if (row >= matrix.rows) return;
  uint8_t* to = matrix.row<uint8_t>(row) + col;
  const int count = columns_from(matrix, col, kRun);
  if (count == kRun && is_aligned(to)) {
    return write_aligned(to, uint4{codes.words[0], codes.words[1], codes.words[2], codes.words[3]});
  }
#pragma unroll
  for (int i = 0; i < kRun; ++i) {
    if (i < count) to[i] = static_cast<uint8_t>(codes.words[i / 4] >> (8 * (i % 4)));
  }
}

template <class Format>
__device__ __forceinline__ Codes encode(const Pack& low, const Pack& high) {
  const auto word = [](const Pack& pack, int first) {
    return fp8_pair<Format>(pack[first], pack[first + 1]) |
           fp8_pair<Format>(pack[first + 2], pack[first + 3]) << 16;
  };
  return {{word(low, 0), word(low, 4), word(high, 0), word(high, 4)}};
}

struct TileScratch {
  uint32_t words[kTile][kTile / 4 + 1];  // the extra word spreads a column over the banks
  PerWarp<float> peaks;
};

/// A block's tile of a matrix, and this thread's run in it.
struct Tile {
  /// Never empty, so that some block is there to write a cast's scale.
  static Grid grid(const Matrix& in, const Matrix& transposed) {
    const int64_t rows = std::max({in.rows, transposed.cols, int64_t{1}});
    return {ceil_div(rows, kTile) * across(in), kThreads, sizeof(TileScratch)};
  }
  TRAINER_SHARED static int64_t across(const Matrix& in) {
    return in.cols > 0 ? ceil_div(in.cols, kTile) : 1;
  }

  __device__ __forceinline__ explicit Tile(const Matrix& in)
      : top(block_in_grid() / across(in) * kTile),
        left(block_in_grid() % across(in) * kTile),
        line(thread_in_block() / (kTile / kRun)),
        offset(thread_in_block() % (kTile / kRun) * kRun) {}

  __device__ __forceinline__ int64_t row() const { return top + line; }
  __device__ __forceinline__ int64_t col() const { return left + offset; }

  __device__ __forceinline__ void store_transposed(const Matrix& out, const Codes& codes) const {
    auto& words = shared<TileScratch>().words;
#pragma unroll
    for (int i = 0; i < kRun / 4; ++i) words[line][offset / 4 + i] = codes.words[i];
    __syncthreads();
    store_codes(out, left + line, top + offset, codes_of([&](int i) {
                  return words[offset + i][line / 4] >> (8 * (line % 4)) & 0xFFU;
                }));
  }

  int64_t top, left;
  int line, offset;
};

__device__ __forceinline__ float raise_peak(float peak, const Pack& pack) {
  return fmaxf(peak, fold(pack_of([&](int i) { return fabsf(pack[i]); }), Greatest{}));
}

/// Floats that are not negative order as their bits do, and a maximum is the same in any order.
__device__ __forceinline__ void publish_peak(float peak, float* amax, PerWarp<float>& scratch) {
  peak = across_block(peak, Greatest{}, scratch);
  if (thread_in_block() != 0) return;
  atomicMax(reinterpret_cast<int*>(amax), static_cast<int>(bits_of(peak)));
}

__global__ void __launch_bounds__(kThreads) find_amax(Amax call, int64_t packs_per_row) {
  float peak = 0.0F;
  const int64_t packs = call.in.rows * packs_per_row;
  for (int64_t i = thread_in_grid(); i < packs; i += int64_t{gridDim.x} * kThreads) {
    peak = raise_peak(peak, load(call.in, i / packs_per_row, i % packs_per_row * kPack));
  }
  publish_peak(peak, call.amax, shared<PerWarp<float>>());
}

template <class Packs>
__global__ void __launch_bounds__(kThreads) cast_tiles(Fp8Cast call) {
  const float scale = call.scale ? *call.scale : fp8_scale(*call.present_amax, call.limit, 1.0F);
  if (thread_in_grid() == 0) *call.inverse_scale = 1.0F / scale;

  const Tile tile(call.in);
  Pack low{};
  Pack high{};
  if (tile.row() < call.in.rows && tile.col() < call.in.cols) {
    low = Packs::load(call.in, tile.row(), tile.col());
    high = Packs::load(call.in, tile.row(), tile.col() + kPack);
  }
  const DType format = call.out ? call.out.dtype : call.transposed.dtype;
  const Codes codes = format == DType::E4M3 ? encode<E4m3>(low * scale, high * scale)
                                            : encode<E5m2>(low * scale, high * scale);
  if (call.out) {
    store_codes(call.out.block(0, 0, call.in.rows, call.in.cols), tile.row(), tile.col(), codes);
  }
  if (call.transposed) tile.store_transposed(call.transposed.row_range(0, call.in.cols), codes);
  if (call.amax) {
    publish_peak(raise_peak(raise_peak(0.0F, low), high), call.amax, shared<TileScratch>().peaks);
  }
}

__global__ void __launch_bounds__(kThreads) transpose_tiles(Fp8Transpose call) {
  const Tile tile(call.in);
  tile.store_transposed(call.out, load_codes(call.in, tile.row(), tile.col()));
}

/// A warp takes a row of the history.
__global__ void __launch_bounds__(kThreads) update_scales(Fp8Update call) {
  const int64_t row = warp_in_grid();
  if (row >= call.history.rows) return;
  const float newest = call.amax[row];
  if (newest == 0.0F) return;
  float* history = call.history.row<float>(row);
  float peak = 0.0F;
  // From the oldest end, so that no entry is overwritten before it has moved.
  for (int64_t end = call.history.cols; end > 0; end -= kWarp) {
    const int64_t i = end - 1 - lane();
    const float entry = i > 0 ? history[i - 1] : newest;
    __syncwarp();
    if (i >= 0) history[i] = entry;
    peak = fmaxf(peak, entry);
  }
  peak = across_lanes(peak, Greatest{});
  if (lane() != 0) return;
  call.amax[row] = 0.0F;
  call.scale[row] = fp8_scale(call.most_recent ? newest : peak, call.limit[row], call.scale[row]);
}

}  // namespace

void run(const Amax& call, Queue queue) {
  const int64_t packs_per_row = ceil_div(call.in.cols, kPack);
  const int64_t blocks = std::min<int64_t>(ceil_div(call.in.rows * packs_per_row, kThreads), 2048);
  launch(find_amax, {blocks, kThreads, sizeof(PerWarp<float>)}, queue, call, packs_per_row);
}

void run(const Fp8Cast& call, Queue queue) {
  const bool whole = WholePacks::suit({call.in}) && call.in.cols % kRun == 0;
  launch(whole ? cast_tiles<WholePacks> : cast_tiles<AnyPacks>,
         Tile::grid(call.in, call.transposed), queue, call);
}

void run(const Fp8Transpose& call, Queue queue) {
  if (call.in.count() == 0) return;
  const Matrix out = call.out.block(0, 0, call.in.cols, call.in.rows);
  launch(transpose_tiles, Tile::grid(call.in, out), queue, Fp8Transpose{call.in, out});
}

void run(const Fp8Update& call, Queue queue) {
  launch(update_scales, {ceil_div(call.history.rows, kWarps)}, queue, call);
}

}  // namespace trainer::kernels::cuda
