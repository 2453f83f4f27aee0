#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "kernels/cpu/reduce.h"

namespace trainer::kernels::cpu {
namespace {

/// Keeps the best so far in order, so that most experts cost one comparison.
template <class T>
void pick_best(const T* logits, int64_t experts, int64_t top_k, int32_t* picks) {
  // NaN ranks last, as on a GPU. Left unordered, it would block the experts behind it.
  const auto rank = [&](int32_t expert) { return std::max(-INFINITY, widen(logits[expert])); };
  for (int32_t expert = 0; expert < experts; ++expert) {
    int64_t place = std::min<int64_t>(expert, top_k);
    for (; place > 0 && rank(expert) > rank(picks[place - 1]); --place) {
      if (place < top_k) picks[place] = picks[place - 1];
    }
    if (place < top_k) picks[place] = expert;
  }
}

void sort_by_expert(const Routing& routing) {
  const int64_t picks = routing.tokens * routing.top_k;
  std::fill_n(routing.offsets, routing.experts + 1, 0);
  for (int64_t pick = 0; pick < picks; ++pick) ++routing.offsets[routing.picks[pick] + 1];
  std::partial_sum(routing.offsets, routing.offsets + routing.experts + 1, routing.offsets);
  std::vector<int32_t> next(routing.offsets, routing.offsets + routing.experts);
  for (int32_t token = 0; token < routing.tokens; ++token) {
    const float divisor = routing.divisor(token);
    for (int64_t pick = token * routing.top_k; pick < (token + 1) * routing.top_k; ++pick) {
      const int32_t expert = routing.picks[pick];
      const int32_t row = routing.rows[pick] = next[expert]++;
      routing.row_tokens[row] = token;
      routing.row_weights[row] = routing.probabilities[token * routing.experts + expert] / divisor;
    }
  }
}

/// The tokens, of all layers, that a row of RouterSums covers.
double tokens_in(const double* sums, int64_t experts, int64_t top_k) {
  return std::accumulate(sums, sums + experts, 0.0) / static_cast<double>(top_k);
}

void gradient_of_probabilities(const RouteBackward& call, int64_t token, float* grad) {
  const Routing& routing = call.routing;
  const int64_t sample = call.sums ? call.samples.sample_of(token) : call.samples.count;
  std::fill_n(grad, routing.experts, 0.0F);
  if (sample < call.samples.count) {
    const double* picks = call.sums + sample * 2 * routing.experts;
    const double tokens = tokens_in(picks, routing.experts, routing.top_k);
    const double scale =
        call.balance_scale * static_cast<double>(routing.experts) / (tokens * tokens);
    for (int64_t i = 0; i < routing.experts; ++i) grad[i] = static_cast<float>(scale * picks[i]);
  }
  const int32_t* rows = routing.rows + token * routing.top_k;
  float mean = 0;
  for (int64_t j = 0; routing.renormalize && j < routing.top_k; ++j)
    mean += call.grad_row_weights[rows[j]] * routing.row_weights[rows[j]];
  const float divisor = routing.divisor(token);
  for (int64_t j = 0; j < routing.top_k; ++j)
    grad[routing.picks[token * routing.top_k + j]] +=
        (call.grad_row_weights[rows[j]] - mean) / divisor;
}

}  // namespace

void run(const Route& call, const Team& team) {
  const Routing& routing = call.routing;
  const int64_t experts = routing.experts;
  with_activation_type(call.logits.dtype, [&]<class T>(T) {
    for_rows(team, call.logits, [&](int64_t token) {
      const T* logits = call.logits.row<T>(token);
      float* probabilities = routing.probabilities + token * experts;
      const float top = max_of(experts, -INFINITY, [=](int64_t i) { return widen(logits[i]); });
#pragma omp simd
      for (int64_t i = 0; i < experts; ++i) probabilities[i] = fast_exp(widen(logits[i]) - top);
      const float total = sum_of(experts, [=](int64_t i) { return probabilities[i]; });
#pragma omp simd
      for (int64_t i = 0; i < experts; ++i) probabilities[i] /= total;
      pick_best(logits, experts, routing.top_k, routing.picks + token * routing.top_k);
    });
  });
  sort_by_expert(routing);
}

void run(const RouteBackward& call, const Team& team) {
  const int64_t experts = call.routing.experts;
  with_activation_type(call.grad_logits.dtype, [&]<class T>(T) {
    for_rows(team, call.grad_logits, [&](int64_t token) {
      float grad[kMaxExperts];
      gradient_of_probabilities(call, token, grad);
      const float* probabilities = call.routing.probabilities + token * experts;
      const float mean = sum_of(experts, [&](int64_t i) { return probabilities[i] * grad[i]; });
      T* out = call.grad_logits.row<T>(token);
#pragma omp simd
      for (int64_t i = 0; i < experts; ++i) out[i] = narrow<T>(probabilities[i] * (grad[i] - mean));
    });
  });
}

void run(const RouterSums& call, const Team& /*team*/) {
  const Routing& routing = call.routing;
  for (int64_t sample = 0; sample < call.samples.count; ++sample) {
    double* sums = call.sums + sample * 2 * routing.experts;
    for (int64_t token = call.samples.start(sample); token < call.samples.start(sample + 1);
         ++token) {
      for (int64_t j = 0; j < routing.top_k; ++j) {
        const int32_t expert = routing.picks[token * routing.top_k + j];
        ++sums[expert];
        if (call.load) ++call.load[expert];
      }
      for (int64_t i = 0; i < routing.experts; ++i)
        sums[routing.experts + i] += routing.probabilities[token * routing.experts + i];
    }
  }
}

void run(const BalanceLoss& call, const Team& /*team*/) {
  for (int64_t sample = 0; sample < call.samples; ++sample) {
    const double* picks = call.sums + sample * 2 * call.experts;
    const double tokens = tokens_in(picks, call.experts, call.top_k);
    if (tokens == 0) continue;
    *call.loss_sum += static_cast<double>(call.experts) / (tokens * tokens) *
                      std::inner_product(picks, picks + call.experts, picks + call.experts, 0.0);
  }
}

void run(const WeightedSwiGlu& call, const Team& team) {
  with_activation_type(call.in.dtype, [&]<class T>(T) {
    for_rows(team, call.in, [&](int64_t row) {
      const int64_t cols = call.out.cols;
      const T* in = call.in.row<T>(row);
      T* out = call.out.row<T>(row);
      const float weight = call.weights[row];
#pragma omp simd
      for (int64_t i = 0; i < cols; ++i)
        out[i] = narrow<T>(silu(widen(in[i])).value * widen(in[cols + i]) * weight);
    });
  });
}

void run(const WeightedSwiGluBackward& call, const Team& team) {
  with_activation_type(call.in.dtype, [&]<class T>(T) {
    for_rows(team, call.in, [&](int64_t row) {
      T* __restrict gates = call.in.row<T>(row);
      T* __restrict ups = gates + call.out.cols;
      T* __restrict out = call.out.row<T>(row);
      const float weight = call.weights[row];
      call.grad_weights[row] = sum_of(call.out.cols, [=](int64_t i) {
        const ValueAndSlope gate = silu(widen(gates[i]));
        const float up = widen(ups[i]);
        const float grad = widen(out[i]);
        gates[i] = narrow<T>(grad * weight * up * gate.slope);
        ups[i] = narrow<T>(grad * weight * gate.value);
        out[i] = narrow<T>(gate.value * up * weight);
        return grad * gate.value * up;
      });
    });
  });
}

void run(const SumPicks& call, const Team& team) {
  constexpr int64_t kSpan = 512;
  with_activation_type(call.out.dtype, [&]<class T>(T) {
    for_rows(team, call.out, [&](int64_t token) {
      for (int64_t first = 0; first < call.out.cols; first += kSpan) {
        const int64_t count = std::min(kSpan, call.out.cols - first);
        float sums[kSpan];
        std::fill_n(sums, count, 0.0F);
        for (int64_t j = 0; j < call.top_k; ++j) {
          const T* in = call.in.row<T>(call.rows[token * call.top_k + j]) + first;
#pragma omp simd
          for (int64_t i = 0; i < count; ++i) sums[i] += widen(in[i]);
        }
        T* out = call.out.row<T>(token) + first;
#pragma omp simd
        for (int64_t i = 0; i < count; ++i) out[i] = narrow<T>(sums[i]);
      }
    });
  });
}

}  // namespace trainer::kernels::cpu
