#include "kernels/cpu/few_rows.h"

#include <algorithm>

#include "kernels/cpu/reduce.h"
#include "kernels/cpu/tile.h"

namespace trainer::kernels::cpu {
namespace {

constexpr int64_t kFewRows = 8;
/// Rows of the large operand that are read side by side, while as many more are prefetched.
constexpr int kStreams = 4;
constexpr int64_t kWidestStrip = 4096;  ///< Columns of the output in one task.
static_assert(kFewRows * kWidestStrip <= kBlockSide * kBlockSide, "sums must fit the workspace");

template <class T>
constexpr int64_t kLine = 64 / sizeof(T);

template <class S>
typename S::Vector load(const float* from) {
  return S::at(from);
}

template <class S, class T>
typename S::Vector load(const T* from) {
  float wide[S::kLanes];
  convert_row(from, wide, S::kLanes);
  return S::at(wide);
}

/// sums[r] = row r of `b` times `a`. Steps go by the type of `a`, so that the order of the sum does
/// not depend on how `b` is stored.
template <class S, int Rows, class A, class T>
void dot_rows(const A* a, const Matrix& b, float* sums) {
  typename S::Vector lanes[Rows] = {};
  int64_t k = 0;
  for (; k + kLine<A> <= b.cols; k += kLine<A>) {
#pragma GCC unroll 4
    for (int r = 0; r < Rows; ++r) {
      __builtin_prefetch(b.row<T>(r + kStreams) + k);
      for (int64_t i = k; i < k + kLine<A>; i += S::kLanes)
        lanes[r] += load<S>(a + i) * load<S>(b.row<T>(r) + i);
    }
  }
  for (int r = 0; r < Rows; ++r) {
    const typename S::Vector whole = lanes[r];
    float sum = 0;
    for (int lane = 0; lane < S::kLanes; ++lane) sum += whole[lane];
    for (int64_t i = k; i < b.cols; ++i) sum += widen(a[i]) * widen(b.row<T>(r)[i]);
    sums[r] = sum;
  }
}

/// sums += a[r] times row r of `b`, for each row in turn.
template <class S, int Rows, class A, class T>
void add_rows(const A* a, const Matrix b, float* sums) {
  float factors[Rows];
  convert_row(a, factors, Rows);
  int64_t col = 0;
  for (; col + kLine<A> <= b.cols; col += kLine<A>) {
    for (int r = 0; r < Rows; ++r) __builtin_prefetch(b.row<T>(r + kStreams) + col);
    for (int64_t i = col; i < col + kLine<A>; i += S::kLanes) {
      typename S::Vector sum = S::at(sums + i);
#pragma GCC unroll 4
      for (int r = 0; r < Rows; ++r) sum += factors[r] * load<S>(b.row<T>(r) + i);
      S::at(sums + i) = sum;
    }
  }
  for (; col < b.cols; ++col) {
    for (int r = 0; r < Rows; ++r) sums[col] += factors[r] * widen(b.row<T>(r)[col]);
  }
}

/// Calls body(first, count) on runs of kStreams rows and then of one, with a constant count.
template <class Body>
void in_runs(int64_t rows, const Body& body) {
  int64_t first = 0;
  for (; first + kStreams <= rows; first += kStreams)
    body(first, std::integral_constant<int, kStreams>{});
  for (; first < rows; ++first) body(first, std::integral_constant<int, 1>{});
}

/// sums = a b', or a b. Rows of `a` after the first find each run of `b` in the cache.
template <class A, class T>
void multiply(InstructionSet isa, Matrix a, Matrix b, bool transpose_b, Matrix sums) {
  if (!transpose_b) std::fill_n(sums.row<float>(0), sums.count(), 0.0F);
  vectorized(isa, [=]<class S>(S) {
    in_runs(b.rows, [&]<int Rows>(int64_t first, std::integral_constant<int, Rows>) {
      const Matrix run = b.row_range(first, Rows);
      for (int64_t r = 0; r < a.rows; ++r) {
        if (transpose_b) {
          dot_rows<S, Rows, A, T>(a.row<A>(r), run, sums.row<float>(r) + first);
        } else {
          add_rows<S, Rows, A, T>(a.row<A>(r) + first, run, sums.row<float>(r));
        }
      }
    });
  });
}

Matrix floats_at(float* data, int64_t rows, int64_t cols) {
  return {data, DType::F32, rows, cols, cols};
}

void finish_strip(const Matmul& call, const Matrix& sums, int64_t first_col) {
  with_activation_type(call.out.dtype, [&]<class T>(T) {
    const T* bias = call.bias ? call.bias.row<T>(0) + first_col : nullptr;
    for (int64_t r = 0; r < sums.rows; ++r) {
      float* sum = sums.row<float>(r);
      T* out = call.out.row<T>(r) + first_col;
      for (int64_t c = 0; bias && c < sums.cols; ++c) sum[c] += widen(bias[c]);
      for (int64_t c = 0; call.accumulate && c < sums.cols; ++c) sum[c] += widen(out[c]);
      convert_row(sum, out, sums.cols);
    }
  });
}

template <class T>
void attend_one(const Attention& call, InstructionSet isa, int64_t task, float* scratch) {
  const Band band = call.band();
  const auto query = static_cast<int>(task % call.seq_len);
  const int64_t head = task / call.seq_len % call.heads;
  const int64_t sample = task / call.seq_len / call.heads;
  const int64_t dim = call.head_dim;
  const int64_t keys = band.end_key(query) - band.first_key(query);
  const auto own = [&](const Matrix& matrix) {
    return matrix.row<T>(sample * call.seq_len + query) + head * dim;
  };
  const auto seen = [&](const Matrix& matrix) {
    return matrix.block(sample * band.keys + band.first_key(query),
                        head / (call.heads / call.kv_heads) * dim, keys, dim);
  };

  float* const scaled = scratch;
  float* const out = scaled + round_up(dim, kWidestTile);
  float* const odds = out + round_up(dim, kWidestTile);
  std::transform(own(call.q), own(call.q) + dim, scaled,
                 [&](T value) { return widen(value) * call.scale; });
  multiply<float, T>(isa, floats_at(scaled, 1, dim), seen(call.k), true, floats_at(odds, 1, keys));
  float total = 0;
  vectorized(isa, [&](auto) {
    const float top = max_of(keys, -INFINITY, [=](int64_t key) { return odds[key]; });
#pragma omp simd
    for (int64_t key = 0; key < keys; ++key) odds[key] = fast_exp(odds[key] - top);
    total = sum_of(keys, [=](int64_t key) { return odds[key]; });
    call.log_sum_exp[task] = top + std::log(total);
  });
  multiply<float, T>(isa, floats_at(odds, 1, keys), seen(call.v), false, floats_at(out, 1, dim));
  std::transform(out, out + dim, own(call.out), [&](float sum) { return narrow<T>(sum / total); });
}

}  // namespace

bool has_few_rows(const Matmul& call) {
  return call.out.rows <= kFewRows && !call.transpose_a && !is_fp8(call.a.dtype) && !call.a_scale &&
         !call.b_scale;
}

void multiply_in_place(const Matmul& call, const Team& team) {
  const int64_t cols = call.out.cols;
  const int threads = parts_for(team, call.b.count() / 4);
  const int64_t strips = round_up(ceil_div(cols, kWidestStrip), threads);
  const int64_t width = round_up(ceil_div(cols, strips), kWidestTile);
  for_tasks(team, ceil_div(cols, width), floats_per_thread(call),
            [&](int64_t strip, float* scratch) {
              const int64_t first = strip * width;
              const Matrix sums = floats_at(scratch, call.out.rows, std::min(width, cols - first));
              const Matrix b = call.transpose_b ? call.b.row_range(first, sums.cols)
                                                : call.b.col_range(first, sums.cols);
              if (call.a.dtype == DType::BF16) {
                multiply<Bf16, Bf16>(team.isa, call.a, b, call.transpose_b, sums);
              } else {
                with_weight_type(b.dtype, [&]<class T>(T) {
                  multiply<float, T>(team.isa, call.a, b, call.transpose_b, sums);
                });
              }
              finish_strip(call, sums, first);
            });
}

void attend_in_place(const Attention& call, const Team& team) {
  with_activation_type(call.q.dtype, [&]<class T>(T) {
    for_tasks(team, call.batch * call.heads * call.seq_len, floats_per_thread(call),
              [&](int64_t task, float* scratch) { attend_one<T>(call, team.isa, task, scratch); });
  });
}

}  // namespace trainer::kernels::cpu
