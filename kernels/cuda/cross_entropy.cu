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

__global__ void __launch_bounds__(kMostThreads) classify(CrossEntropy call, double* losses) {
  const Matrix& logits = call.logits;
  const int64_t row = block_in_grid();
  const int64_t first_col = thread_in_block() * kPack;
  const int64_t step = blockDim.x * kPack;
  const int32_t target = call.targets[row];
  if (target < 0) {
    if (thread_in_block() == 0) losses[row] = 0.0;
    if (!call.make_gradient) return;
    for (int64_t col = first_col; col < logits.cols; col += step) store(logits, row, col, Pack{});
    return;
  }
  // Read before the barriers, after which another thread overwrites it.
  const float target_logit = load(logits.col_range(target, 1), row, 0)[0];

  float own_peak = -FLT_MAX;
  float own_mass = 0.0F;
  for (int64_t col = first_col; col < logits.cols; col += step) {
    const Pack value = load(logits, row, col, -kInfinity);
    const float raised = fmaxf(own_peak, fold(value, Greatest{}));
    own_mass = own_mass * fast_exp(own_peak - raised) +
               total(pack_of([&](int i) { return fast_exp(value[i] - raised); }));
    own_peak = raised;
  }
  auto& scratch = shared<Scratch>();
  const float peak = across_block(own_peak, Greatest{}, scratch.peak);
  const float mass = across_block(own_mass * fast_exp(own_peak - peak), Plus{}, scratch.mass);
  if (thread_in_block() == 0) losses[row] = logf(mass) + (peak - target_logit);
  if (!call.make_gradient) return;

  const float factor = call.grad_scale / mass;
  for (int64_t col = first_col; col < logits.cols; col += step) {
    const Pack value = load(logits, row, col);
    const auto hit = static_cast<int>(target - col);
    store(logits, row, col, pack_of([&](int i) {
            return fast_exp(value[i] - peak) * factor - (i == hit ? call.grad_scale : 0.0F);
          }));
  }
}

}  // namespace

void run(const CrossEntropy& call, Queue queue) {
  auto* losses = static_cast<double*>(queue.workspace);
  const int64_t wanted = round_up(ceil_div(call.logits.cols, kPack), kWarp);
  const auto threads = static_cast<int>(std::clamp<int64_t>(wanted, kWarp, kMostThreads));
  launch(classify, {call.logits.rows, threads, sizeof(Scratch)}, queue, call, losses);
  add_terms(losses, call.logits.rows, call.loss_sum, queue);
}

}  // namespace trainer::kernels::cuda
