#include <numeric>
#include <vector>

#include "kernels/cpu/reduce.h"

namespace trainer::kernels::cpu {

void run(const Multiply& call, const Team& team) {
  if (call.out.count() == 0) return;
  with_activation_type(call.out.dtype, [&]<class T>(T) {
    for_rows(team, call.out, [&](int64_t row) {
      const int64_t cols = call.out.cols;
      const T* b = call.b.row<T>(row);
      T* out = call.out.row<T>(row);
      const auto times = [&](auto factor) {
        if (!call.a) {
          for (int64_t i = 0; i < cols; ++i) out[i] = narrow<T>(factor(i));
          return;
        }
        const T* a = call.a.row<T>(row);
#pragma omp simd
        for (int64_t i = 0; i < cols; ++i) out[i] = narrow<T>(widen(a[i]) * factor(i));
      };
      if (call.b.cols == 1) return times([factor = widen(b[0])](int64_t) { return factor; });
      times([b](int64_t i) { return widen(b[i]); });
    });
  });
}

void run(const RowSum& call, const Team& team) {
  with_activation_type(call.in.dtype, [&]<class T>(T) {
    for_rows(team, call.in, [&](int64_t row) {
      const T* in = call.in.row<T>(row);
      const T* factor = call.factor ? call.factor.row<T>(row) : nullptr;
      const double sum =
          factor ? long_sum_of(call.in.cols,
                               [=](int64_t i) { return widen(in[i]) * widen(factor[i]); })
                 : long_sum_of(call.in.cols, [=](int64_t i) { return widen(in[i]); });
      if (call.out.dtype == DType::F32) {
        *call.out.row<float>(row) = static_cast<float>(sum);
      } else {
        *call.out.row<T>(row) = narrow<T>(static_cast<float>(sum));
      }
    });
  });
}

void run(const Softmax& call, const Team& team) {
  with_activation_type(call.in.dtype, [&]<class T>(T) {
    for_rows(team, call.in, [&](int64_t row) {
      const int64_t cols = call.in.cols;
      const T* in = call.in.row<T>(row);
      T* out = call.out.row<T>(row);
      const float top = max_of(cols, -INFINITY, [=](int64_t i) { return widen(in[i]); });
      const auto odds = [=](int64_t i) { return fast_exp(widen(in[i]) - top); };
      const auto share = static_cast<float>(1 / long_sum_of(cols, odds));
#pragma omp simd
      for (int64_t i = 0; i < cols; ++i) out[i] = narrow<T>(odds(i) * share);
    });
  });
}

void run(const SoftmaxBackward& call, const Team& team) {
  with_activation_type(call.out.dtype, [&]<class T>(T) {
    for_rows(team, call.out, [&](int64_t row) {
      const int64_t cols = call.out.cols;
      const T* out = call.out.row<T>(row);
      const T* grad_out = call.grad_out.row<T>(row);
      T* grad_in = call.grad_in.row<T>(row);
      const auto mean = static_cast<float>(
          long_sum_of(cols, [=](int64_t i) { return widen(out[i]) * widen(grad_out[i]); }));
#pragma omp simd
      for (int64_t i = 0; i < cols; ++i)
        grad_in[i] = narrow<T>(widen(out[i]) * (widen(grad_out[i]) - mean));
    });
  });
}

void run(const TargetSum& call, const Team& team) {
  std::vector<double> sums(team.threads);
  with_activation_type(call.in.dtype, [&]<class T>(T) {
    for_ranges(team, call.in.rows, call.in.cols, [&](Range rows) {
      double sum = 0;
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        const T* in = call.in.row<T>(row);
        const bool counts = call.targets[row] >= 0;
        if (counts) sum += long_sum_of(call.in.cols, [=](int64_t i) { return widen(in[i]); });
        if (!call.grad) continue;
        std::fill_n(call.grad.row<T>(row), call.grad.cols,
                    narrow<T>(counts ? call.grad_scale : 0.0F));
      }
      sums[rows.part] = sum;
    });
  });
  *call.sum += std::accumulate(sums.begin(), sums.end(), 0.0);
}

}  // namespace trainer::kernels::cpu
