// LayerNorm and RMSNorm. A warp takes a row; its later passes over it are served by the caches.

#include "kernels/cuda/norm.cuh"

namespace trainer::kernels::cuda {
namespace {

template <class Packs>
__global__ void __launch_bounds__(kThreads) normalise(Norm call) {
  const int64_t row = warp_in_grid();
  if (row >= call.in.rows) return;
  const int64_t cols = call.in.cols;
  const int64_t first_col = lane() * kPack;
  const bool centred = call.kind == NormKind::Layer;

  float sum = 0.0F;
  for (int64_t col = first_col; col < cols; col += kWarpWidth) {
    Pack value = Packs::load(call.in, row, col);
    if (call.branch) {
      value = value + drop(Packs::load(call.branch, row, col), call.dropout, row, col);
      if (Packs::is_bf16(call.sum)) value = rounded_to_bf16(value);
      Packs::store(call.sum, row, col, value);
    }
    sum += total(centred ? value : value * value);
  }

  // Each lane reads back only what it stored itself.
  const Matrix source = call.branch ? call.sum : call.in;
  float variance = row_mean(sum, source);
  Moments moments{0.0F, 1.0F};
  if (centred) {
    moments.mean = variance;
    sum = 0.0F;
    for (int64_t col = first_col; col < cols; col += kWarpWidth) {
      const Pack offset = moments.normalised<Packs>(source, row, col);
      sum += total(offset * offset);
    }
    variance = row_mean(sum, source);
  }
  if (call.whole.sums) variance = call.whole.mean(row);
  moments.inverse_deviation = 1.0F / sqrtf(variance + call.eps);
  if (lane() == 0) {
    call.moments[2 * row] = moments.mean;
    call.moments[2 * row + 1] = moments.inverse_deviation;
  }
  if (!call.out) return;

  for (int64_t col = first_col; col < cols; col += kWarpWidth) {
    Pack value = moments.normalised<Packs>(source, row, col) * weights_of(call, call.in.cols, col);
    if (call.bias) value = value + load(as_row(call.bias, cols), 0, col);
    Packs::store(call.out, row, col, value);
  }
}

}  // namespace

void run(const Norm& call, Queue queue) {
  const bool whole = WholePacks::suit({call.in, call.branch, call.sum, call.out});
  launch(whole ? normalise<WholePacks> : normalise<AnyPacks>, {ceil_div(call.in.rows, kWarps)},
         queue, call);
}

}  // namespace trainer::kernels::cuda
