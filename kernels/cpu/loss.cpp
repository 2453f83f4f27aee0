#include <numeric>
#include <vector>

#include "kernels/cpu/reduce.h"

namespace trainer::kernels::cpu {
namespace {

template <class T>
float peak_of(const T* logits, int64_t cols) {
  return max_of(cols, -INFINITY, [=](int64_t i) { return widen(logits[i]); });
}

template <class T>
double row_loss(const CrossEntropy& call, int64_t row, float* odds) {
  const int64_t cols = call.logits.cols;
  T* logits = call.logits.row<T>(row);
  if (call.targets[row] < 0) {
    if (call.make_gradient) std::fill_n(logits, cols, T{});
    return 0;
  }
  const int64_t target = call.targets[row] - call.first_class;
  const bool has_target = target >= 0 && target < cols;
  const Matrix& parts = call.log_sums;
  const float top = parts ? join_log_sums(parts.row<float>(0) + row, parts.rows, parts.stride)
                          : peak_of(logits, cols);
#pragma omp simd
  for (int64_t i = 0; i < cols; ++i) odds[i] = fast_exp(widen(logits[i]) - top);
  const double total = parts ? 1 : long_sum_of(cols, [=](int64_t i) { return odds[i]; });
  const double loss = has_target ? std::log(total) + top - widen(logits[target]) : 0;
  if (call.make_gradient) {
    const auto scale = static_cast<float>(call.grad_scale / total);
    if (has_target) odds[target] = static_cast<float>(odds[target] - total);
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

void run(const LogSumExp& call, const Team& team) {
  with_activation_type(call.in.dtype, [&]<class T>(T) {
    for_rows(team, call.in, [&](int64_t row) {
      const T* logits = call.in.row<T>(row);
      const float top = peak_of(logits, call.in.cols);
      const double total =
          long_sum_of(call.in.cols, [=](int64_t i) { return fast_exp(widen(logits[i]) - top); });
      call.out[row] = static_cast<float>(top + std::log(total));
    });
  });
}

}  // namespace trainer::kernels::cpu
