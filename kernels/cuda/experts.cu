// What lies between and after the experts' matmuls: the weighted SwiGLU, and each token's sum.

#include "kernels/cuda/activations.cuh"

namespace trainer::kernels::cuda {
namespace {

template <class Packs>
__global__ void __launch_bounds__(kThreads) weighted_swiglu(WeightedSwiGlu call, int64_t packs) {
  const int64_t row = thread_in_grid() / packs;
  const int64_t col = (thread_in_grid() - row * packs) * kPack;
  if (row >= call.out.rows) return;
  Packs::store(call.out, row, col,
               GateAndUp::load<Packs>(call.in, row, col).swiglu() * call.weights[row]);
}

/// A warp takes a row, whose weight's gradient is a sum along it.
template <class Packs>
__global__ void __launch_bounds__(kThreads) weighted_swiglu_backward(WeightedSwiGluBackward call) {
  const int64_t row = warp_in_grid();
  if (row >= call.out.rows) return;
  const float weight = call.weights[row];
  float grad_weight = 0.0F;
  for (int64_t col = lane() * kPack; col < call.out.cols; col += kWarp * kPack) {
    const GateAndUp in = GateAndUp::load<Packs>(call.in, row, col);
    const Pack grad = Packs::load(call.out, row, col);
    const Pack value = in.swiglu();
    const GateAndUp grad_in = in.gradient(grad * weight);
    grad_weight += total(grad * value);
    Packs::store(left_half(call.in), row, col, grad_in.gate);
    Packs::store(right_half(call.in), row, col, grad_in.up);
    Packs::store(call.out, row, col, value * weight);
  }
  grad_weight = across_lanes(grad_weight, Plus{});
  if (lane() == 0) call.grad_weights[row] = grad_weight;
}

template <class Packs>
__global__ void __launch_bounds__(kThreads) sum_picks(SumPicks call, int64_t packs) {
  const int64_t token = thread_in_grid() / packs;
  const int64_t col = (thread_in_grid() - token * packs) * kPack;
  if (token >= call.out.rows) return;
  Pack sum{};
#pragma unroll 4
  for (int64_t j = 0; j < call.top_k; ++j)
    sum = sum + Packs::load(call.in, call.rows[token * call.top_k + j], col);
  Packs::store(call.out, token, col, sum);
}

/// Gives a thread to each pack of the call's result.
template <class Call>
void cover(void (*whole)(Call, int64_t), void (*any)(Call, int64_t), const Call& call,
           Queue queue) {
  const int64_t packs = ceil_div(call.out.cols, kPack);
  // nvcc misreads a braced list of dependent members.
  const Matrix in = call.in, out = call.out;
  launch(WholePacks::suit({in, out}) ? whole : any, {ceil_div(call.out.rows * packs, kThreads)},
         queue, call, packs);
}

}  // namespace

void run(const WeightedSwiGlu& call, Queue queue) {
  cover(weighted_swiglu<WholePacks>, weighted_swiglu<AnyPacks>, call, queue);
}

void run(const WeightedSwiGluBackward& call, Queue queue) {
  launch(WholePacks::suit({call.in, call.out}) ? weighted_swiglu_backward<WholePacks>
                                               : weighted_swiglu_backward<AnyPacks>,
         {ceil_div(call.out.rows, kWarps)}, queue, call);
}

void run(const SumPicks& call, Queue queue) {
  cover(sum_picks<WholePacks>, sum_picks<AnyPacks>, call, queue);
}

}  // namespace trainer::kernels::cuda
