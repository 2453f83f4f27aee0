#include "kernels/api/audio_math.h"
#include "kernels/api/small_float.h"
#include "kernels/cpu/team.h"

namespace trainer::kernels::cpu {
namespace {

/// Settles each of the call's columns from the sums of a and a * b. Threads own columns.
template <class T, class Call>
void settle_columns(const Call& call, const Matrix& a, const Matrix& b, const Team& team) {
  constexpr int64_t kWidth = 64;
  for_ranges(team, ceil_div(a.cols, kWidth), kWidth * a.rows, [&](Range blocks) {
    for (int64_t first = blocks.begin * kWidth; first < blocks.end * kWidth; first += kWidth) {
      const int64_t count = std::min(kWidth, a.cols - first);
      double plain[kWidth] = {};
      double product[kWidth] = {};
      for (int64_t row = 0; row < a.rows; ++row) {
        const T* left = a.row<T>(row) + first;
        const T* right = b.row<T>(row) + first;
        for (int64_t i = 0; i < count; i += 64 / sizeof(T))
          __builtin_prefetch(left + 16 * a.stride + i);
#pragma omp simd
        for (int64_t i = 0; i < count; ++i) {
          const double value = widen(left[i]);
          plain[i] += value;
          product[i] += value * widen(right[i]);
        }
      }
      for (int64_t i = 0; i < count; ++i) settle_column(call, first + i, {plain[i], product[i]});
    }
  });
}

double align(const Ctc& call, const Ctc::Clip& clip) {
  const CtcLattice lattice(call.logits, clip, call.blank, call.make_gradient);
  for (int64_t frame = 0; frame < clip.frames; ++frame) {
    lattice.normalize(frame);
    for (int64_t state = 0; state < lattice.states; ++state) lattice.advance(frame, state);
  }
  const double total = lattice.total();
  for (int64_t frame = clip.frames - 1; call.make_gradient && frame >= 0; --frame) {
    for (int64_t state = 0; state < lattice.states; ++state) lattice.retreat(frame, state, total);
    lattice.write_gradient(frame, call.grad_scale);
  }
  return -total * clip.weight;
}

}  // namespace

void run(const Rearrange& call, const Team& team) {
  with_activation_type(call.in_dtype, [&]<class From>(From) {
    with_activation_type(call.out.dtype, [&]<class To>(To) {
      for_rows(team, call.out, [&](int64_t row) {
        const From* in = static_cast<const From*>(call.in) + call.start_of(row);
        To* out = call.out.row<To>(row);
        for (int64_t i = 0; i < call.out.cols; ++i)
          out[i] = narrow<To>(widen(in[i * call.col_stride]));
      });
    });
  });
}

void run(const ColumnNorm& call, const Team& team) {
  with_activation_type(call.in.dtype, [&]<class T>(T) {
    settle_columns<T>(call, call.in, call.in, team);
    for_rows(team, call.in, [&](int64_t row) {
      const int64_t cols = call.in.cols;
      const T* in = call.in.row<T>(row);
      const float* moments = call.moments;
      const float* weight = call.weight;
      const float* bias = call.bias;
      T* out = call.out.row<T>(row);
#pragma omp simd
      for (int64_t i = 0; i < cols; ++i) {
        const float scaled = (widen(in[i]) - moments[i]) * moments[cols + i] * weight[i];
        out[i] = narrow<T>(bias ? scaled + bias[i] : scaled);
      }
    });
  });
}

void run(const WeightNormBackward& call, const Team& team) {
  settle_columns<float>(call, call.grad_out, call.in, team);
  for_rows(team, call.grad_in, [&](int64_t row) {
    const int64_t cols = call.in.cols;
    const float* in = call.in.row<float>(row);
    const float* grad_out = call.grad_out.row<float>(row);
    const float* moments = call.moments;
    const float* weight = call.weight;
    float* grad_in = call.grad_in.row<float>(row);
#pragma omp simd
    for (int64_t i = 0; i < cols; ++i)
      grad_in[i] += (grad_out[i] - in[i] * moments[i]) * moments[cols + i] * weight[i];
  });
}

void run(const Ctc& call, const Team& team) {
  if (call.clips.empty()) return;
  for_tasks(team, std::ssize(call.clips), 0,
            [&](int64_t clip, float*) { call.losses[clip] = align(call, call.clips[clip]); });
  for (size_t clip = 0; clip < call.clips.size(); ++clip) *call.loss_sum += call.losses[clip];
}

}  // namespace trainer::kernels::cpu
