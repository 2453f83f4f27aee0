// A block takes a row of logits: one pass for the softmax's normaliser, one for the gradient. Label
// smoothing takes a third.

#include <cfloat>

#include "kernels/cuda/sums.cuh"

namespace trainer::kernels::cuda {
namespace {

struct Scratch {
  PerWarp<float> peak, mass, below_peak;
};

/// A softmax is exp(logit - peak) / mass.
struct Normalizer {
  float peak, mass;
};

constexpr int kPacksAtOnce = 4;

/// Calls `visit(col, pack)` for this thread's packs of a row, from its first or from its last.
/// Columns past the last are -inf. Aligned BF16 packs are loaded several at a time.
template <bool Backwards, class Visit>
__device__ __forceinline__ void for_packs(const Matrix& logits, int64_t row, Visit visit) {
  const int step = static_cast<int>(blockDim.x) * kPack;
  const int own = thread_in_block() * kPack;
  const auto cols = static_cast<int>(logits.cols);
  const bool aligned = logits.dtype == DType::BF16 && is_aligned(logits.row<Bf16>(row));
  const int rounds = aligned ? cols / (kPacksAtOnce * step) : 0;
  const auto rest = [&] {
    for (int col = rounds * kPacksAtOnce * step + own; col < cols; col += step)
      visit(col, load(logits, row, col, -kInfinity));
  };
  if (Backwards) rest();
  for (int round = 0; round < rounds; ++round) {
    const int first = (Backwards ? rounds - 1 - round : round) * kPacksAtOnce * step + own;
    uint4 words[kPacksAtOnce];
#pragma unroll
    for (int i = 0; i < kPacksAtOnce; ++i)
      words[i] = read_aligned<uint4>(logits.row<Bf16>(row) + first + i * step);
#pragma unroll
    for (int i = 0; i < kPacksAtOnce; ++i) visit(first + i * step, unpack_bf16(words[i]));
  }
  if (!Backwards) rest();
}

/// For x <= 0.
__device__ __forceinline__ float exponential(float x) { return fast_exp2(x * kLog2E); }

__device__ __forceinline__ Normalizer normalizer_of(const Matrix& logits, int64_t row) {
  float own_peak = -FLT_MAX;
  float own_mass = 0.0F;
  for_packs<false>(logits, row, [&](int /*col*/, const Pack& value) {
    const float raised = fmaxf(own_peak, fold(value, Greatest{}));
    own_mass = own_mass * exponential(own_peak - raised) +
               total(pack_of([&](int i) { return exponential(value[i] - raised); }));
    own_peak = raised;
  });
  auto& scratch = shared<Scratch>();
  const float peak = across_block(own_peak, Greatest{}, scratch.peak);
  return {peak, across_block(own_mass * exponential(own_peak - peak), Plus{}, scratch.mass)};
}

__device__ __forceinline__ Normalizer joined(const Matrix& parts, int64_t row) {
  return {join_log_sums(parts.row<float>(0) + row, parts.rows, parts.stride), 1.0F};
}

__global__ void __launch_bounds__(kMaxThreads) sum_exponentials(LogSumExp call) {
  const Normalizer softmax = normalizer_of(call.in, block_in_grid());
  if (thread_in_block() == 0) call.out[block_in_grid()] = softmax.peak + logf(softmax.mass);
}

/// The sum of -log(softmax) over the row's classes. The whole block calls this.
__device__ __forceinline__ float loss_of_every_class(const Matrix& logits, int64_t row,
                                                     const Normalizer& softmax) {
  float below_peak = 0.0F;
  for (int64_t col = thread_in_block() * kPack; col < logits.cols; col += blockDim.x * kPack) {
    const Pack value = load(logits, row, col, softmax.peak);
    below_peak += total(pack_of([&](int i) { return softmax.peak - value[i]; }));
  }
  return across_block(below_peak, Plus{}, shared<Scratch>().below_peak) +
         static_cast<float>(logits.cols) * logf(softmax.mass);
}

__device__ __forceinline__ void record_losses(const CrossEntropy& call, int64_t row, double* losses,
                                              float cross_entropy, float z) {
  losses[row] = cross_entropy;
  if (call.z_loss_sum) losses[call.logits.rows + row] = z;
  if (call.row_losses) call.row_losses[row] = cross_entropy;
}

__global__ void __launch_bounds__(kMaxThreads) classify(CrossEntropy call, double* losses) {
  const Matrix& logits = call.logits;
  const int64_t row = block_in_grid();
  const int64_t first_col = thread_in_block() * kPack;
  const int64_t step = blockDim.x * kPack;
  if (call.targets[row] < 0) {
    if (thread_in_block() == 0) record_losses(call, row, losses, 0.0F, 0.0F);
    if (!call.make_gradient) return;
    for (int64_t col = first_col; col < logits.cols; col += step) store(logits, row, col, Pack{});
    return;
  }
  const int64_t target = call.targets[row] - call.first_class;
  const bool has_target = target >= 0 && target < logits.cols;
  // The thread that will overwrite the target's logit is the one to read it.
  const bool adds_loss = thread_in_block() == (has_target ? target / kPack % blockDim.x : 0);
  const float target_logit =
      adds_loss && has_target ? load(logits.col_range(target, 1), row, 0)[0] : 0.0F;

  const Normalizer softmax =
      call.log_sums ? joined(call.log_sums, row) : normalizer_of(logits, row);
  const float log_sum = softmax.peak + logf(softmax.mass);
  const float on_target = 1.0F - call.label_smoothing;
  float loss = has_target ? on_target * (logf(softmax.mass) + (softmax.peak - target_logit)) : 0.0F;
  if (call.label_smoothing != 0.0F)
    loss += call.smoothing_per_class() * loss_of_every_class(logits, row, softmax);
  if (adds_loss) record_losses(call, row, losses, loss, has_target ? log_sum * log_sum : 0.0F);
  if (!call.make_gradient) return;

  const float scale = call.grad_scale_of(row);
  const float factor = scale * (1.0F + 2.0F * call.z_loss * log_sum) / softmax.mass;
  const float off_others = scale * call.smoothing_per_class();
  const float off_target = scale * on_target + off_others;
  // Backwards, since the end of the row is the likeliest to be still in L2.
  for_packs<true>(logits, row, [&](int col, const Pack& value) {
    const int hit = static_cast<int>(target) - col;
    store(logits, row, col, pack_of([&](int i) {
            return exponential(value[i] - softmax.peak) * factor -
                   (i == hit ? off_target : off_others);
          }));
  });
}

int threads_for(const Matrix& logits) {
  const int64_t wanted = round_up(ceil_div(logits.cols, kPack), kWarp);
  return static_cast<int>(std::clamp<int64_t>(wanted, kWarp, kMaxThreads));
}

}  // namespace

void run(const CrossEntropy& call, Queue queue) {
  auto* losses = static_cast<double*>(queue.workspace);
  const int64_t rows = call.logits.rows;
  launch(classify, {rows, threads_for(call.logits), sizeof(Scratch)}, queue, call, losses);
  if (call.loss_sum) add_terms(losses, rows, call.loss_sum, queue);
  if (call.z_loss_sum) add_terms(losses + rows, rows, call.z_loss_sum, queue);
}

void run(const LogSumExp& call, Queue queue) {
  launch(sum_exponentials, {call.in.rows, threads_for(call.in), sizeof(Scratch)}, queue, call);
}

}  // namespace trainer::kernels::cuda
