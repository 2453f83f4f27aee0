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
  __device__ __forceinline__ Pack normalised(const Matrix& in, int64_t row, int64_t col) const {
    const Pack value = load(in, row, col, mean);
    return pack_of([&](int i) { return (value[i] - mean) * inverse_deviation; });
  }

  float mean, inverse_deviation;
};

__device__ __forceinline__ float row_mean(float lane_sum, const Matrix& matrix) {
  return across_lanes(lane_sum, Plus{}) / static_cast<float>(matrix.cols);
}

__global__ void __launch_bounds__(kThreads) normalise(Norm call) {
  const int64_t row = warp_in_grid();
  if (row >= call.in.rows) return;
  const int64_t cols = call.in.cols;
  const int64_t first_col = lane() * kPack;
  const bool centred = call.kind == NormKind::Layer;

  float sum = 0.0F;
  for (int64_t col = first_col; col < cols; col += kWarpWidth) {
    Pack value = load(call.in, row, col);
    if (call.branch) {
      value = value + drop(load(call.branch, row, col), call.dropout, row, col);
      if (call.sum.dtype == DType::BF16) {
        value = pack_of([&](int i) { return float_from_bits(bf16_pair(0.0F, value[i])); });
      }
      store(call.sum, row, col, value);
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
      const Pack offset = moments.normalised(source, row, col);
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
    Pack value = moments.normalised(source, row, col) * load(as_row(call.weight, cols), 0, col);
    if (call.bias) value = value + load(as_row(call.bias, cols), 0, col);
    store(call.out, row, col, value);
  }
}

__global__ void __launch_bounds__(kThreads) input_gradient(NormBackward call) {
  const int64_t row = warp_in_grid();
  if (row >= call.in.rows) return;
  const Moments moments = Moments::of(call.moments, row);
  const Matrix weight = as_row(call.weight, call.in.cols);

  float shift = 0.0F;
  float stretch = 0.0F;
  for (int64_t col = lane() * kPack; col < call.in.cols; col += kWarpWidth) {
    const Pack grad = load(call.grad_out, row, col) * load(weight, 0, col);
    shift += total(grad);
    stretch += total(grad * moments.normalised(call.in, row, col));
  }
  shift = call.kind == NormKind::Layer ? row_mean(shift, call.in) : 0.0F;
  stretch = row_mean(stretch, call.in);

  for (int64_t col = lane() * kPack; col < call.in.cols; col += kWarpWidth) {
    const Pack grad = load(call.grad_out, row, col) * load(weight, 0, col);
    const Pack unit = moments.normalised(call.in, row, col);
    Pack value = pack_of([&](int i) { return grad[i] - shift - unit[i] * stretch; }) *
                 moments.inverse_deviation;
    if (call.grad_residual) value = value + load(call.grad_residual, row, col);
    store(call.grad_in, row, col, value);
  }
}

struct ParameterScratch {
  Strip::Scratch weight, bias;
};

__global__ void __launch_bounds__(kThreads)
    parameter_gradients(NormBackward call, Matrix weight_parts, Matrix bias_parts) {
  const Strip strip(weight_parts);
  Pack weight{};
  Pack bias{};
  for (int64_t row = strip.first_row; row < call.in.rows; row += strip.row_step) {
    const Pack grad = load(call.grad_out, row, strip.col);
    weight = weight + grad * Moments::of(call.moments, row).normalised(call.in, row, strip.col);
    bias = bias + grad;
  }
  strip.finish(weight, weight_parts, shared<ParameterScratch>().weight);
  if (call.grad_bias) strip.finish(bias, bias_parts, shared<ParameterScratch>().bias);
}

}  // namespace

void run(const Norm& call, Queue queue) {
  launch(normalise, {ceil_div(call.in.rows, kWarps)}, queue, call);
}

void run(const NormBackward& call, Queue queue) {
  if (call.in.count() == 0) return;
  // The parameters go first, because grad_in may overwrite grad_out.
  if (call.grad_weight || call.grad_bias) {
    const Matrix weight_parts = parts_for(call.in, queue, 0);
    const Matrix bias_parts = parts_for(call.in, queue, 1);
    launch(parameter_gradients, {Strip::blocks(weight_parts), kThreads, sizeof(ParameterScratch)},
           queue, call, weight_parts, bias_parts);
    if (call.grad_weight) add_parts(weight_parts, call.grad_weight, true, queue);
    if (call.grad_bias) add_parts(bias_parts, call.grad_bias, true, queue);
  }
  launch(input_gradient, {ceil_div(call.in.rows, kWarps)}, queue, call);
}

}  // namespace trainer::kernels::cuda
