#include <numeric>
#include <vector>

#include "kernels/cpu/reduce.h"

namespace trainer::kernels::cpu {
namespace {

template <class T>
double row_loss(const CrossEntropy& call, int64_t row, float* odds) {
  const int64_t cols = call.logits.cols;
  T* logits = call.logits.row<T>(row);
  const int32_t target = call.targets[row];
  if (target < 0) {
    if (call.make_gradient) std::fill_n(logits, cols, T{});
    return 0;
  }
  const float top = max_of(cols, -INFINITY, [=](int64_t i) { return widen(logits[i]); });
#pragma omp simd
  for (int64_t i = 0; i < cols; ++i) odds[i] = fast_exp(widen(logits[i]) - top);
  const double total = long_sum_of(cols, [=](int64_t i) { return odds[i]; });
  const double loss = std::log(total) + top - widen(logits[target]);
  if (call.make_gradient) {
    const auto scale = static_cast<float>(call.grad_scale / total);
    odds[target] = static_cast<float>(odds[target] - total);
#pragma omp simd
    for (int64_t i = 0; i < cols; ++i) logits[i] = narrow<T>(odds[i] * scale);
  }
  return loss;
}

}  // namespace

void run(const CrossEntropy& call, const Team& team) {
  std::vector<double> losses(team.threads);
  with_activation_type(call.logits.dtype, [&]<class T>(T) {
    for_ranges(team, call.logits.rows, call.logits.cols, [&](Range rows) {
      float* odds = team.workspace + rows.part * floats_per_thread(call);
      double loss = 0;
      for (int64_t row = rows.begin; row < rows.end; ++row) loss += row_loss<T>(call, row, odds);
      losses[rows.part] = loss;
    });
  });
  *call.loss_sum += std::accumulate(losses.begin(), losses.end(), 0.0);
}

}  // namespace trainer::kernels::cpu
