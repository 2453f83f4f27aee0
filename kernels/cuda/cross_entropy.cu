// A block takes a row of logits: one pass for the softmax's normaliser, one for the gradient.

#include <cfloat>

#include "kernels/cuda/sums.cuh"

namespace trainer::kernels::cuda {
namespace {

// Few wide blocks keep the rows in flight small enough that the second pass finds them in L2.
constexpr int kMostThreads = 1024;

struct Scratch {
  PerWarp<float> peak, mass;
};

/// A softmax is exp(logit - peak) / mass.
struct Normalizer {
  float peak, mass;
};

__device__ __forceinline__ Normalizer normalizer_of(const Matrix& logits, int64_t row) {
  float own_peak = -FLT_MAX;
  float own_mass = 0.0F;
  for (int64_t col = thread_in_block() * kPack; col < logits.cols; col += blockDim.x * kPack) {
    const Pack value = load(logits, row, col, -kInfinity);
    const float raised = fmaxf(own_peak, fold(value, Greatest{}));
    own_mass = own_mass * fast_exp(own_peak - raised) +
               total(pack_of([&](int i) { return fast_exp(value[i] - raised); }));
    own_peak = raised;
  }
  auto& scratch = shared<Scratch>();
  const float peak = across_block(own_peak, Greatest{}, scratch.peak);
  return {peak, across_block(own_mass * fast_exp(own_peak - peak), Plus{}, scratch.mass)};
}

__device__ __forceinline__ Normalizer joined(const Matrix& parts, int64_t row) {
  __syncthreads();
  return {join_log_sums(parts.row<float>(0) + row, parts.rows, parts.stride), 1.0F};
}

__global__ void __launch_bounds__(kMostThreads) sum_exponentials(LogSumExp call) {
  const Normalizer softmax = normalizer_of(call.in, block_in_grid());
  if (thread_in_block() == 0) call.out[block_in_grid()] = softmax.peak + logf(softmax.mass);
}

__global__ void __launch_bounds__(kMostThreads) classify(CrossEntropy call, double* losses) {
  const Matrix& logits = call.logits;
  const int64_t row = block_in_grid();
  const int64_t first_col = thread_in_block() * kPack;
  const int64_t step = blockDim.x * kPack;
  if (call.targets[row] < 0) {
    if (thread_in_block() == 0) losses[row] = 0.0;
    if (!call.make_gradient) return;
    for (int64_t col = first_col; col < logits.cols; col += step) store(logits, row, col, Pack{});
    return;
  }
  const int64_t target = call.targets[row] - call.first_class;
  const bool has_target = target >= 0 && target < logits.cols;
  // Read before the barriers, after which another thread overwrites it.
  const float target_logit = has_target ? load(logits.col_range(target, 1), row, 0)[0] : 0.0F;

  const Normalizer softmax =
      call.log_sums ? joined(call.log_sums, row) : normalizer_of(logits, row);
  if (thread_in_block() == 0)
    losses[row] = has_target ? logf(softmax.mass) + (softmax.peak - target_logit) : 0.0F;
  if (!call.make_gradient) return;

  const float factor = call.grad_scale / softmax.mass;
  for (int64_t col = first_col; col < logits.cols; col += step) {
    const Pack value = load(logits, row, col);
    const auto hit = static_cast<int>(target - col);
    store(logits, row, col, pack_of([&](int i) {
            return fast_exp(value[i] - softmax.peak) * factor - (i == hit ? call.grad_scale : 0.0F);
          }));
  }
}

int threads_for(const Matrix& logits) {
  const int64_t wanted = round_up(ceil_div(logits.cols, kPack), kWarp);
  return static_cast<int>(std::clamp<int64_t>(wanted, kWarp, kMostThreads));
}

}  // namespace

void run(const CrossEntropy& call, Queue queue) {
  auto* losses = static_cast<double*>(queue.workspace);
  launch(classify, {call.logits.rows, threads_for(call.logits), sizeof(Scratch)}, queue, call,
         losses);
  add_terms(losses, call.logits.rows, call.loss_sum, queue);
}

void run(const LogSumExp& call, Queue queue) {
  launch(sum_exponentials, {call.in.rows, threads_for(call.in), sizeof(Scratch)}, queue, call);
}

}  // namespace trainer::kernels::cuda
