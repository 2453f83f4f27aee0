// The gradients of LayerNorm and RMSNorm: in one pass for BF16 rows of the usual widths, and
// otherwise in one pass for the parameters and another for the input.

#include "kernels/cuda/norm.cuh"
#include "kernels/cuda/sums.cuh"

namespace trainer::kernels::cuda {
namespace {

template <class Packs>
__global__ void __launch_bounds__(kThreads) input_gradient(NormBackward call) {
  const int64_t row = warp_in_grid();
  if (row >= call.in.rows) return;
  const Moments moments = Moments::of(call.moments, row);

  float shift = 0.0F;
  float stretch = 0.0F;
  for (int64_t col = lane() * kPack; col < call.in.cols; col += kWarpWidth) {
    const Pack unit = moments.normalised<Packs>(call.in, row, col);
    const Pack incoming = Packs::load(call.grad_out, row, col);
    const Pack grad = incoming * weights_of(call, call.in.cols, col);
    shift += total(grad);
    stretch += total(grad * unit);
  }
  shift = call.kind == NormKind::Layer ? row_mean(shift, call.in) : 0.0F;
  stretch = call.whole.sums ? call.whole.mean(row) : row_mean(stretch, call.in);

  for (int64_t col = lane() * kPack; col < call.in.cols; col += kWarpWidth) {
    const Pack unit = moments.normalised<Packs>(call.in, row, col);
    const Pack incoming = Packs::load(call.grad_out, row, col);
    const Pack grad = incoming * weights_of(call, call.in.cols, col);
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

// The one-pass backward. A thread keeps one pack of columns, and so its sums for the weight and the
// bias, through all the rows of its block's strip.

constexpr int kMaxOnePassThreads = 512;
constexpr int kRowsAtOnce = 2;

/// A thread's part of a row, as it was stored. Rows and columns beyond the matrix are zeros.
struct StoredRow {
  __device__ __forceinline__ static StoredRow load(const NormBackward& call, int64_t row,
                                                   int64_t col) {
    if (row >= call.in.rows || col >= call.in.cols) return {};
    const auto words = [&](const Matrix& matrix) {
      return read_aligned<uint4>(matrix.row<Bf16>(row) + col);
    };
    return {words(call.in), words(call.grad_out),
            call.grad_residual ? words(call.grad_residual) : uint4{},
            Moments::of(call.moments, row)};
  }
  __device__ __forceinline__ Pack unit() const {
    const Pack value = unpack_bf16(in);
    return pack_of([&](int i) { return (value[i] - moments.mean) * moments.inverse_deviation; });
  }

  uint4 in, grad_out, grad_residual;
  Moments moments;
};

/// Each warp's shift and stretch of each row. Two turns alternate, so one barrier serves each.
struct OnePassScratch {
  float2 sums[2][kRowsAtOnce][kMaxOnePassThreads / kWarp];
};

__global__ void __launch_bounds__(kMaxOnePassThreads)
    all_gradients(NormBackward call, Matrix weight_parts, Matrix bias_parts) {
  const int64_t col = thread_in_block() * kPack;
  const Pack weight = weights_of(call, call.in.cols, col);
  const float share = 1.0F / static_cast<float>(call.in.cols);
  const int64_t step = int64_t{gridDim.x} * kRowsAtOnce;
  Pack grad_weight{};
  Pack grad_bias{};
  StoredRow next[kRowsAtOnce];
  int64_t first = block_in_grid() * kRowsAtOnce;
#pragma unroll
  for (int i = 0; i < kRowsAtOnce; ++i) next[i] = StoredRow::load(call, first + i, col);

  for (int turn = 0; first < call.in.rows; first += step, turn ^= 1) {
    auto& sums = shared<OnePassScratch>().sums[turn];
    StoredRow rows[kRowsAtOnce];
#pragma unroll
    for (int i = 0; i < kRowsAtOnce; ++i) {
      rows[i] = next[i];
      next[i] = StoredRow::load(call, first + step + i, col);
    }
#pragma unroll
    for (int i = 0; i < kRowsAtOnce; ++i) {
      const Pack unit = rows[i].unit();
      const Pack incoming = unpack_bf16(rows[i].grad_out);
      grad_weight = grad_weight + incoming * unit;
      grad_bias = grad_bias + incoming;
      const float2 own{across_lanes(total(incoming * weight), Plus{}),
                       across_lanes(total(incoming * weight * unit), Plus{})};
      if (lane() == 0) sums[i][warp_in_block()] = own;
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kRowsAtOnce; ++i) {
      constexpr int kLanes = kMaxOnePassThreads / kWarp;
      const unsigned warp = lane() % kLanes;
      const float2 part = warp < blockDim.x / kWarp ? sums[i][warp] : float2{};
      const float shift =
          across_lanes<kLanes>(part.x, Plus{}) * (call.kind == NormKind::Layer ? share : 0.0F);
      const float stretch = across_lanes<kLanes>(part.y, Plus{}) * share;
      if (first + i >= call.in.rows || col >= call.in.cols) continue;
      const Pack unit = rows[i].unit();
      const Pack grad = unpack_bf16(rows[i].grad_out) * weight;
      WholePacks::store(call.grad_in, first + i, col,
                        pack_of([&](int j) { return grad[j] - shift - unit[j] * stretch; }) *
                                rows[i].moments.inverse_deviation +
                            unpack_bf16(rows[i].grad_residual));
    }
  }
  if (call.grad_weight) store(weight_parts, block_in_grid(), col, grad_weight);
  if (call.grad_bias) store(bias_parts, block_in_grid(), col, grad_bias);
}

}  // namespace

void run(const NormBackward& call, Queue queue) {
  if (call.in.count() == 0) return;
  const bool aligned = WholePacks::suit({call.in, call.grad_out, call.grad_residual, call.grad_in});
  const Matrix weight_parts = parts_for(strips_of(call), call.in.cols, queue, 0);
  const Matrix bias_parts = parts_for(strips_of(call), call.in.cols, queue, 1);
  const auto threads = static_cast<int>(round_up(call.in.cols / kPack, kWarp));
  if (aligned && !call.whole.sums && threads > kWarp && threads <= kMaxOnePassThreads) {
    launch(all_gradients, {weight_parts.rows, threads, sizeof(OnePassScratch)}, queue, call,
           weight_parts, bias_parts);
  } else {
    // The parameters go first, because grad_in may overwrite grad_out.
    if (call.grad_weight || call.grad_bias) {
      launch(aligned ? parameter_gradients<WholePacks> : parameter_gradients<AnyPacks>,
             {Strip::blocks(weight_parts), kThreads, sizeof(ParameterScratch)}, queue, call,
             weight_parts, bias_parts);
    }
    launch(aligned ? input_gradient<WholePacks> : input_gradient<AnyPacks>,
           {ceil_div(call.in.rows, kWarps)}, queue, call);
  }
  if (call.grad_weight) add_parts(weight_parts, call.grad_weight, true, queue);
  if (call.grad_bias) add_parts(bias_parts, call.grad_bias, true, queue);
}

}  // namespace trainer::kernels::cuda
