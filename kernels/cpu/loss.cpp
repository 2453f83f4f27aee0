#include <numeric>
#include <vector>

#include "kernels/cpu/reduce.h"

namespace trainer::kernels::cpu {
namespace {

template <class T>
float peak_of(const T* logits, int64_t cols) {
  return max_of(cols, -INFINITY, [=](int64_t i) { return widen(logits[i]); });
}

struct Losses {
  double cross_entropy = 0, z = 0;
};

template <class T>
Losses row_losses(const CrossEntropy& call, int64_t row, float* odds) {
  const int64_t cols = call.logits.cols;
  T* logits = call.logits.row<T>(row);
  if (call.targets[row] < 0) {
    if (call.make_gradient) std::fill_n(logits, cols, T{});
    return {};
  }
  const int64_t target = call.targets[row] - call.first_class;
  const bool has_target = target >= 0 && target < cols;
  const Matrix& parts = call.log_sums;
  const float top = parts ? join_log_sums(parts.row<float>(0) + row, parts.rows, parts.stride)
                          : peak_of(logits, cols);
#pragma omp simd
  for (int64_t i = 0; i < cols; ++i) odds[i] = fast_exp(widen(logits[i]) - top);
  const double total = parts ? 1 : long_sum_of(cols, [=](int64_t i) { return odds[i]; });
  const double log_sum = std::log(total) + top;
  const double on_target = 1.0 - call.label_smoothing;
  Losses losses;
  if (has_target) losses = {on_target * (log_sum - widen(logits[target])), log_sum * log_sum};
  if (call.label_smoothing != 0) {
    const double below_top = long_sum_of(cols, [=](int64_t i) { return top - widen(logits[i]); });
    losses.cross_entropy +=
        call.smoothing_per_class() * (below_top + static_cast<double>(cols) * std::log(total));
  }
  if (!call.make_gradient) return losses;

  // Until the last loop, `odds` is the gradient times `total`.
  if (call.label_smoothing != 0 || call.z_loss != 0) {
    const auto gain = static_cast<float>(1 + 2 * log_sum * call.z_loss);
    const auto spread = static_cast<float>(call.smoothing_per_class() * total);
#pragma omp simd
    for (int64_t i = 0; i < cols; ++i) odds[i] = odds[i] * gain - spread;
  }
  if (has_target) odds[target] = static_cast<float>(odds[target] - on_target * total);
  const auto scale = static_cast<float>(call.grad_scale_of(row) / total);
#pragma omp simd
  for (int64_t i = 0; i < cols; ++i) logits[i] = narrow<T>(odds[i] * scale);
  return losses;
}

}  // namespace

void run(const CrossEntropy& call, const Team& team) {
  std::vector<double> cross_entropies(team.threads);
  std::vector<double> z_losses(team.threads);
  with_activation_type(call.logits.dtype, [&]<class T>(T) {
    for_ranges(team, call.logits.rows, call.logits.cols, [&](Range rows) {
      float* odds = team.workspace + rows.part * floats_per_thread(call);
      Losses sums;
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        const Losses losses = row_losses<T>(call, row, odds);
        if (call.row_losses) call.row_losses[row] = static_cast<float>(losses.cross_entropy);
        sums = {sums.cross_entropy + losses.cross_entropy, sums.z + losses.z};
      }
      cross_entropies[rows.part] = sums.cross_entropy;
      z_losses[rows.part] = sums.z;
    });
  });
  if (call.loss_sum)
    *call.loss_sum += std::accumulate(cross_entropies.begin(), cross_entropies.end(), 0.0);
  if (call.z_loss_sum) *call.z_loss_sum += std::accumulate(z_losses.begin(), z_losses.end(), 0.0);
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
