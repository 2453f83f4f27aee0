// Casts to FP8 and their scaling state. One read of a tile yields its codes, their transpose and
// its amax.

#include "kernels/cuda/activations.cuh"
#include "kernels/cuda/fp8_tile.cuh"
#include "kernels/cuda/norm.cuh"

namespace trainer::kernels::cuda {
namespace {

using Fused = CastInput::Fused;

/// Reads a CastInput. SwiGLU's gradient has two parts, gate | up, which come from the same loads.
template <class Packs, Fused Function>
struct Reader {
  static constexpr int kParts = Function == Fused::SwiGluBackward ? 2 : 1;

  TRAINER_SHARED static int64_t part_cols(const CastInput& in) { return in.cols() / kParts; }

  /// Calls `visit(part, row, pack)` for each row of the thread's square, with zeros outside the
  /// matrix. Loads beyond the edge are clamped, since a branch would make each wait for the last.
  template <class Visit>
  __device__ __forceinline__ static void read(const CastInput& in, const Tile& tile, Visit visit) {
    if (in.rows() == 0 || tile.col() >= part_cols(in)) return;
    [[maybe_unused]] Pack weight{};
    [[maybe_unused]] Pack bias{};
    if constexpr (Function == Fused::Norm) {
      weight = weights_of(in.norm, in.cols(), tile.col());
      if (in.norm.bias) bias = load(as_row(in.norm.bias, in.cols()), 0, tile.col());
    }
#pragma unroll
    for (int i = 0; i < kPack; ++i) {
      const int64_t row = lesser(tile.row() + i, in.rows() - 1);
      const auto give = [&](int part, const Pack& pack) {
        const bool rounds = Function != Fused::Nothing && Packs::is_bf16(in.matrix);
        visit(part, i, rounds ? rounded_to_bf16(pack) : pack);
      };
      if constexpr (Function == Fused::Nothing) {
        give(0, Packs::load(in.matrix, row, tile.col()));
      } else if constexpr (Function == Fused::Norm) {
        const Moments moments = Moments::of(in.norm.moments, row);
        give(0, moments.normalised<Packs>(in.matrix, row, tile.col()) * weight + bias);
      } else if constexpr (Function == Fused::SwiGlu) {
        give(0, GateAndUp::load<Packs>(in.matrix, row, tile.col()).swiglu());
      } else {
        const GateAndUp grad = GateAndUp::load<Packs>(in.matrix, row, tile.col())
                                   .gradient(Packs::load(in.grad_out, row, tile.col()));
        give(0, grad.gate);
        give(1, grad.up);
      }
    }
  }
};

/// Calls `start` with the Reader that suits `in`.
template <class Start>
void with_reader(const CastInput& in, Start start) {
  const auto with_packs = [&]<class Packs>(Packs) {
    if (in.fused == Fused::Nothing) return start(Reader<Packs, Fused::Nothing>{});
    if (in.fused == Fused::Norm) return start(Reader<Packs, Fused::Norm>{});
    if (in.fused == Fused::SwiGlu) return start(Reader<Packs, Fused::SwiGlu>{});
    start(Reader<Packs, Fused::SwiGluBackward>{});
  };
  const bool gated = in.fused == Fused::SwiGlu || in.fused == Fused::SwiGluBackward;
  const Matrix half = gated ? left_half(in.matrix) : Matrix{};
  WholePacks::suit({in.matrix, half, in.grad_out}) ? with_packs(WholePacks{})
                                                   : with_packs(AnyPacks{});
}

template <class Input>
__global__ void __launch_bounds__(kThreads) find_amax(Amax call) {
  float peak = 0.0F;
  Input::read(call.in, Tile(Input::part_cols(call.in)),
              [&](int /*part*/, int /*row*/, const Pack& pack) { peak = raise_peak(peak, pack); });
  publish_peak(peak, call.amax, shared<PerWarp<float>>());
}

template <class Input>
struct CastScratch {
  TransposedTile parts[Input::kParts];
  PerWarp<float> peaks;
};

template <class Input, class Format>
__global__ void __launch_bounds__(kThreads, kCastBlocksAtOnce) cast_tiles(Fp8Cast call) {
  const float scale = call.scale ? *call.scale : fp8_scale(*call.present_amax, call.limit, 1.0F);
  if (thread_in_grid() == 0) *call.inverse_scale = 1.0F / scale;

  const int64_t rows = call.in.rows();
  const int64_t cols = Input::part_cols(call.in);
  const Tile tile(cols);
  Codes codes[Input::kParts][kPack] = {};
  float peak = 0.0F;
  Input::read(call.in, tile, [&](int part, int row, const Pack& pack) {
    peak = raise_peak(peak, pack);
    const Codes own = encode<Format>(pack * scale);
    codes[part][row] = tile.row() + row < rows ? own : Codes{};
  });

  auto& scratch = shared<CastScratch<Input>>();
#pragma unroll
  for (int part = 0; part < Input::kParts; ++part) {
    if (call.out)
      store_square(call.out.block(0, part * cols, rows, cols), tile.row(), tile.col(), codes[part]);
    if (call.transposed) {
      tile.store_transposed(call.transposed.row_range(part * cols, cols), codes[part],
                            scratch.parts[part]);
    }
  }
  if (call.amax) publish_peak(peak, call.amax, scratch.peaks);
}

__global__ void __launch_bounds__(kThreads) transpose_tiles(Fp8Transpose call) {
  const Tile tile(call.in.cols);
  Codes codes[kPack];
#pragma unroll
  for (int i = 0; i < kPack; ++i) codes[i] = load_codes(call.in, tile.row() + i, tile.col());
  tile.store_transposed(call.out, codes, shared<TransposedTile>());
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
  with_reader(call.in, [&]<class Input>(Input) {
    const int64_t tiles = Tile::count(call.in.rows(), Input::part_cols(call.in));
    launch(find_amax<Input>, {tiles, kThreads, sizeof(PerWarp<float>)}, queue, call);
  });
}

void run(const Fp8Cast& call, Queue queue) {
  const DType format = call.out ? call.out.dtype : call.transposed.dtype;
  with_reader(call.in, [&]<class Input>(Input) {
    const int64_t tiles =
        Tile::count(std::max(call.in.rows(), call.transposed.cols), Input::part_cols(call.in));
    launch(format == DType::E4M3 ? cast_tiles<Input, E4m3> : cast_tiles<Input, E5m2>,
           {tiles, kThreads, sizeof(CastScratch<Input>)}, queue, call);
  });
}

void run(const Fp8Transpose& call, Queue queue) {
  if (call.in.count() == 0) return;
  const Matrix out = call.out.block(0, 0, call.in.cols, call.in.rows);
  launch(transpose_tiles,
         {Tile::count(call.in.rows, call.in.cols), kThreads, sizeof(TransposedTile)}, queue,
         Fp8Transpose{call.in, out});
}

void run(const Fp8Update& call, Queue queue) {
  launch(update_scales, {ceil_div(call.history.rows, kWarps)}, queue, call);
}

}  // namespace trainer::kernels::cuda
