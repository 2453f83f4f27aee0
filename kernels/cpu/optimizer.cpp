#include <mutex>
#include <numeric>
#include <vector>

#include "kernels/cpu/reduce.h"

namespace trainer::kernels::cpu {
namespace {

template <class Array>
int64_t elements_of(const Array& array) {
  return array.count;
}
int64_t elements_of(const RoundedAdamWTensor& box) { return box.rows * box.cols; }

/// Shares out the elements of many arrays as if they were one: body(array, first, count, part).
template <class Array, class Body>
void for_elements(const Team& team, std::span<const Array> arrays, const Body& body) {
  int64_t total = 0;
  for (const Array& array : arrays) total += elements_of(array);
  for_ranges(team, total, 1, [&](Range range) {
    int64_t start = 0;
    for (const Array& array : arrays) {
      const int64_t first = std::max<int64_t>(range.begin - start, 0);
      const int64_t last = std::min(range.end - start, elements_of(array));
      if (first < last) body(array, first, last - first, range.part);
      start += elements_of(array);
    }
  });
}

template <class Grad>
[[gnu::always_inline]] inline void step_element(const RoundedAdamWTensor& box,
                                                const AdamWStep& step, float clip, int64_t row,
                                                int64_t col) {
  const int64_t i = row * box.stride + col;
  float weight = box.weight[i].widen();
  float mean = box.exp_avg[i].widen();
  float variance = box.exp_avg_sq[i].widen();
  step.apply(widen(static_cast<const Grad*>(box.grad)[i]) * clip, box.weight_decay, weight, mean,
             variance);
  box.round(row, col, weight, mean, variance);
  box.weight[i].bits = Bf16::from(weight).bits;
  box.exp_avg[i].bits = Bf16::from(mean).bits;
  box.exp_avg_sq[i].bits = Bf16::from(variance).bits;
}

/// Returns the weights' amax, or 0 if there is no cast.
template <class T>
float cast_weights(const T* weight, const WeightCast cast, int64_t count) {
  if (!cast.out) return 0.0F;
  const float scale = *cast.scale;
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) cast.out[i].bits = E4m3::from(widen(weight[i]) * scale).bits;
  return row_amax(weight, count, 0.0F);
}

// These return as cast_weights. Their arguments are copies, which the stores cannot alias.

template <class Grad>
float step_elements(const AdamWTensor tensor, const AdamWStep step, float clip, int64_t first,
                    int64_t count) {
  const auto* grad = static_cast<const Grad*>(tensor.grad);
#pragma omp simd
  for (int64_t i = first; i < first + count; ++i) {
    step.apply(widen(grad[i]) * clip, tensor.weight_decay, tensor.weight[i], tensor.exp_avg[i],
               tensor.exp_avg_sq[i]);
  }
  return cast_weights(tensor.weight + first, tensor.cast.from(first), count);
}

template <class Grad>
float step_elements(const RoundedAdamWTensor box, const AdamWStep step, float clip, int64_t first,
                    int64_t count) {
  float amax = 0.0F;
  for (int64_t row = first / box.cols; row * box.cols < first + count; ++row) {
    const int64_t begin = std::max<int64_t>(first - row * box.cols, 0);
    const int64_t end = std::min(first + count - row * box.cols, box.cols);
#pragma omp simd
    for (int64_t col = begin; col < end; ++col) step_element<Grad>(box, step, clip, row, col);
    const int64_t start = row * box.stride + begin;
    amax = std::max(amax, cast_weights(box.weight + start, box.cast.from(start), end - begin));
  }
  return amax;
}

template <class Tensor>
void step_all(std::span<const Tensor> tensors, const AdamW& call, const Team& team) {
  const float clip = call.step.clip_factor(*call.grad_sum_squares);
  std::mutex amaxes;
  for_elements(team, tensors, [&](const Tensor& tensor, int64_t first, int64_t count, int) {
    with_activation_type(tensor.grad_dtype, [&]<class Grad>(Grad) {
      const float amax = step_elements<Grad>(tensor, call.step, clip, first, count);
      if (!tensor.cast.out) return;
      const std::lock_guard lock(amaxes);
      *tensor.cast.amax = std::max(*tensor.cast.amax, amax);
    });
  });
}

template <class In, class Residual, class Out>
void add_scaled(const NormScaledAdd& call, const Team& team) {
  for_rows(team, call.out, [&](int64_t row) {
    const float scale = call.scale * call.factor();
    const float residual_scale = call.residual_scale;
    const In* in = call.in.row<In>(row);
    const Residual* residual = call.residual ? call.residual.row<Residual>(row) : nullptr;
    Out* out = call.out.row<Out>(row);
    const int64_t cols = call.out.cols;
    if (residual) {
#pragma omp simd
      for (int64_t i = 0; i < cols; ++i)
        out[i] = narrow<Out>(scale * widen(in[i]) + residual_scale * widen(residual[i]));
      return;
    }
#pragma omp simd
    for (int64_t i = 0; i < cols; ++i) out[i] = narrow<Out>(scale * widen(in[i]));
  });
}

}  // namespace

void run(const SumSquares& call, const Team& team) {
  std::vector<double> sums(team.threads);
  for_elements(
      team, call.arrays, [&](const FloatArray& array, int64_t first, int64_t count, int part) {
        with_activation_type(array.dtype, [&]<class T>(T) {
          const T* data = static_cast<const T*>(array.data) + first;
          sums[part] +=
              long_sum_of(count, [data](int64_t i) { return widen(data[i]) * widen(data[i]); });
        });
      });
  *call.out += std::accumulate(sums.begin(), sums.end(), 0.0);
}

void run(const NormScaledAdd& call, const Team& team) {
  if (!std::isfinite(*call.sum_squares)) return;
  with_activation_type(call.in.dtype, [&]<class In>(In) {
    with_activation_type(call.residual.dtype, [&]<class Residual>(Residual) {
      with_activation_type(call.out.dtype,
                           [&]<class Out>(Out) { add_scaled<In, Residual, Out>(call, team); });
    });
  });
}

void run(const AdamW& call, const Team& team) {
  if (!std::isfinite(*call.grad_sum_squares)) return;
  step_all(call.rounded, call, team);
  step_all(call.tensors, call, team);
}

}  // namespace trainer::kernels::cpu
