// LayerNorm and RMSNorm. A warp takes a row; its later passes over it are served by the caches.

#include "kernels/cuda/sums.cuh"

namespace trainer::kernels::cuda {
namespace {

constexpr int kWarpWidth = kWarp * kPack;

struct Moments {
  __device__ __forceinline__ static Moments of(const float* moments, int64_t row) {
    return {moments[2 * row], moments[2 * row + 1]};
  }
  /// Columns past the last read as 0.
  template <class Packs>
  __device__ __forceinline__ Pack normalised(const Matrix& in, int64_t row, int64_t col) const {
    const Pack value = Packs::load(in, row, col, mean);
    return pack_of([&](int i) { return (value[i] - mean) * inverse_deviation; });
  }

  float mean, inverse_deviation;
};

__device__ __forceinline__ float row_mean(float lane_sum, const Matrix& matrix) {
  return across_lanes(lane_sum, Plus{}) / static_cast<float>(matrix.cols);
}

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
      if (call.sum.dtype == DType::BF16) {
        value = pack_of([&](int i) { return float_from_bits(bf16_pair(0.0F, value[i])); });
      }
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
  moments.inverse_deviation = 1.0F / sqrtf(variance + call.eps);
  if (lane() == 0) {
    call.moments[2 * row] = moments.mean;
    call.moments[2 * row + 1] = moments.inverse_deviation;
  }

  for (int64_t col = first_col; col < cols; col += kWarpWidth) {
    Pack value =
        moments.normalised<Packs>(source, row, col) * load(as_row(call.weight, cols), 0, col);
    if (call.bias) value = value + load(as_row(call.bias, cols), 0, col);
    Packs::store(call.out, row, col, value);
  }
}

template <class Packs>
__global__ void __launch_bounds__(kThreads) input_gradient(NormBackward call) {
  const int64_t row = warp_in_grid();
  if (row >= call.in.rows) return;
  const Moments moments = Moments::of(call.moments, row);
  const Matrix weight = as_row(call.weight, call.in.cols);

  float shift = 0.0F;
  float stretch = 0.0F;
  for (int64_t col = lane() * kPack; col < call.in.cols; col += kWarpWidth) {
    const Pack unit = moments.normalised<Packs>(call.in, row, col);
    const Pack incoming = Packs::load(call.grad_out, row, col);
    const Pack grad = incoming * load(weight, 0, col);
    shift += total(grad);
    stretch += total(grad * unit);
  }
  shift = call.kind == NormKind::Layer ? row_mean(shift, call.in) : 0.0F;
  stretch = row_mean(stretch, call.in);

  for (int64_t col = lane() * kPack; col < call.in.cols; col += kWarpWidth) {
    const Pack unit = moments.normalised<Packs>(call.in, row, col);
    const Pack incoming = Packs::load(call.grad_out, row, col);
    const Pack grad = incoming * load(weight, 0, col);
    Pack value = pack_of([&](int i) { return grad[i] - shift - unit[i] * stretch; }) *
                 moments.inverse_deviation;
    if (call.grad_residual) value = value + Packs::load(call.grad_residual, row, col);
    Packs::store(call.grad_in, row, col, value);
  }
}

struct ParameterScratch {
  Strip::Scratch weight, bias;
};

template <class Packs>
__global__ void __launch_bounds__(kThreads)
    parameter_gradients(NormBackward call, Matrix weight_parts, Matrix bias_parts) {
  const Strip strip(weight_parts);
  Pack weight{};
  Pack bias{};
  const int64_t rows = strip.col < call.in.cols ? call.in.rows : 0;
#pragma unroll 2
  for (int64_t row = strip.first_row; row < rows; row += strip.row_step) {
    const Pack grad = Packs::load(call.grad_out, row, strip.col);
    weight =
        weight + grad * Moments::of(call.moments, row).normalised<Packs>(call.in, row, strip.col);
    bias = bias + grad;
  }
  strip.finish(weight, weight_parts, shared<ParameterScratch>().weight);
  if (call.grad_bias) strip.finish(bias, bias_parts, shared<ParameterScratch>().bias);
}

}  // namespace

void run(const Norm& call, Queue queue) {
  const bool whole = WholePacks::suit({call.in, call.branch, call.sum, call.out});
  launch(whole ? normalise<WholePacks> : normalise<AnyPacks>, {ceil_div(call.in.rows, kWarps)},
         queue, call);
}

void run(const NormBackward& call, Queue queue) {
  if (call.in.count() == 0) return;
  const bool whole = WholePacks::suit({call.in, call.grad_out, call.grad_residual, call.grad_in});
  // The parameters go first, because grad_in may overwrite grad_out.
  if (call.grad_weight || call.grad_bias) {
    const Matrix weight_parts = parts_for(call.in, queue, 0);
    const Matrix bias_parts = parts_for(call.in, queue, 1);
    launch(whole ? parameter_gradients<WholePacks> : parameter_gradients<AnyPacks>,
           {Strip::blocks(weight_parts), kThreads, sizeof(ParameterScratch)}, queue, call,
           weight_parts, bias_parts);
    if (call.grad_weight) add_parts(weight_parts, call.grad_weight, true, queue);
    if (call.grad_bias) add_parts(bias_parts, call.grad_bias, true, queue);
  }
  launch(whole ? input_gradient<WholePacks> : input_gradient<AnyPacks>,
         {ceil_div(call.in.rows, kWarps)}, queue, call);
}

}  // namespace trainer::kernels::cuda
