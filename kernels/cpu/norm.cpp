#include "kernels/cpu/dropout.h"
#include "kernels/cpu/reduce.h"

namespace trainer::kernels::cpu {
namespace {

template <class T>
void scale_row(const NormFactors& norm, int64_t row, const T* in, T* out, int64_t cols) {
  const float mean = norm.moments[2 * row];
  const float scale = norm.moments[2 * row + 1];
  const float* weight = norm.weight;
  const float offset = norm.weight_offset;
  const auto finish = [&](auto shift) {
#pragma omp simd
    for (int64_t i = 0; i < cols; ++i) {
      out[i] = narrow<T>(shift(i, (widen(in[i]) - mean) * scale * (weight[i] + offset)));
    }
  };
  if (!norm.bias) return finish([](int64_t, float scaled) { return scaled; });
  finish([bias = norm.bias](int64_t i, float scaled) { return scaled + bias[i]; });
}

template <class T>
void normalise_row(const Norm& call, int64_t row) {
  const int64_t cols = call.in.cols;
  const T* in = call.in.row<T>(row);
  if (call.branch) {
    dropout_add_row(call.dropout, row, call.branch.row<T>(row), in, call.sum.row<T>(row), cols);
    in = call.sum.row<T>(row);
  }
  const float share = 1.0F / static_cast<float>(cols);
  const float mean = call.kind == NormKind::Rms
                         ? 0.0F
                         : share * sum_of(cols, [=](int64_t i) { return widen(in[i]); });
  const auto square = [=](int64_t i) { return (widen(in[i]) - mean) * (widen(in[i]) - mean); };
  const float variance = call.whole.sums ? call.whole.mean(row) : share * sum_of(cols, square);
  call.moments[2 * row] = mean;
  call.moments[2 * row + 1] = 1.0F / std::sqrt(variance + call.eps);
  if (!call.out) return;
  scale_row({call.moments, call.weight, call.bias, call.weight_offset}, row, in,
            call.out.row<T>(row), cols);
}

template <class T>
void backward_row(const NormBackward& call, int64_t row, float* grad_weight, float* grad_bias) {
  const int64_t cols = call.in.cols;
  const T* in = call.in.row<T>(row);
  const T* grad_out = call.grad_out.row<T>(row);
  const float* weight = call.weight;
  const float offset = call.weight_offset;
  const float mean = call.moments[2 * row];
  const float scale = call.moments[2 * row + 1];
  const auto normal = [=](int64_t i) { return (widen(in[i]) - mean) * scale; };
  const auto grad = [=](int64_t i) { return widen(grad_out[i]) * (weight[i] + offset); };

  const float share = 1.0F / static_cast<float>(cols);
  const float shift = call.kind == NormKind::Rms ? 0.0F : share * sum_of(cols, grad);
  const auto product = [=](int64_t i) { return grad(i) * normal(i); };
  const float along = call.whole.sums ? call.whole.mean(row) : share * sum_of(cols, product);

  T* grad_in = call.grad_in.row<T>(row);
  const auto finish = [&](auto residual) {
#pragma omp simd
    for (int64_t i = 0; i < cols; ++i) {
      const float result = scale * (grad(i) - shift - normal(i) * along) + residual(i);
      const float incoming = widen(grad_out[i]);
      grad_weight[i] += incoming * normal(i);
      grad_bias[i] += incoming;
      grad_in[i] = narrow<T>(result);
    }
  };
  if (!call.grad_residual) return finish([](int64_t) { return 0.0F; });
  finish([residual = call.grad_residual.row<T>(row)](int64_t i) { return widen(residual[i]); });
}

}  // namespace

void run(const Norm& call, const Team& team) {
  with_activation_type(call.in.dtype, [&]<class T>(T) {
    for_rows(team, call.in, [&](int64_t row) { normalise_row<T>(call, row); });
  });
}

void apply_norm(const NormFactors& norm, const Matrix& in, const Matrix& out, const Team& team) {
  with_activation_type(in.dtype, [&]<class T>(T) {
    for_rows(team, in,
             [&](int64_t row) { scale_row(norm, row, in.row<T>(row), out.row<T>(row), in.cols); });
  });
}

void run(const NormBackward& call, const Team& team) {
  const int64_t scratch = floats_per_thread(call);
  with_activation_type(call.in.dtype, [&]<class T>(T) {
    const int parts = for_ranges(team, call.in.rows, call.in.cols, [&](Range rows) {
      float* sums = team.workspace + rows.part * scratch;
      std::fill_n(sums, scratch, 0.0F);
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        backward_row<T>(call, row, sums, sums + scratch / 2);
      }
    });
    for (int part = 0; part < parts; ++part) {
      const float* sums = team.workspace + part * scratch;
      for (int64_t i = 0; call.grad_weight && i < call.in.cols; ++i) call.grad_weight[i] += sums[i];
      for (int64_t i = 0; call.grad_bias && i < call.in.cols; ++i)
        call.grad_bias[i] += sums[scratch / 2 + i];
    }
  });
}

}  // namespace trainer::kernels::cpu
