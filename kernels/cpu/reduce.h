#pragma once

// Reductions over term(0) ... term(count - 1), in an order that depends only on `count`.

#include <cmath>

#include "kernels/cpu/team.h"

namespace trainer::kernels::cpu {

template <class Term, class Combine>
float reduce(int64_t count, float identity, const Term& term, const Combine& combine) {
  constexpr int kWidth = 16;
  float lanes[kWidth];
#pragma omp simd
  for (int lane = 0; lane < kWidth; ++lane) lanes[lane] = identity;
  int64_t first = 0;
  for (; first + kWidth <= count; first += kWidth) {
#pragma omp simd
    for (int lane = 0; lane < kWidth; ++lane)
      lanes[lane] = combine(lanes[lane], term(first + lane));
  }
#pragma omp simd
  for (int lane = 0; lane < 8; ++lane) lanes[lane] = combine(lanes[lane], lanes[lane + 8]);
#pragma omp simd
  for (int lane = 0; lane < 4; ++lane) lanes[lane] = combine(lanes[lane], lanes[lane + 4]);
  float result = combine(combine(lanes[0], lanes[2]), combine(lanes[1], lanes[3]));
  for (; first < count; ++first) result = combine(result, term(first));
  return result;
}

template <class Term>
float sum_of(int64_t count, const Term& term) {
  return reduce(count, 0.0F, term, [](float a, float b) { return a + b; });
}

/// For long rows, where one fp32 running sum would lose digits.
template <class Term>
double long_sum_of(int64_t count, const Term& term) {
  constexpr int64_t kSpan = 1024;
  double total = 0;
  for (int64_t first = 0; first < count; first += kSpan) {
    total += sum_of(std::min(kSpan, count - first), [&](int64_t i) { return term(first + i); });
  }
  return total;
}

/// NaN terms are skipped.
template <class Term>
float max_of(int64_t count, float at_least, const Term& term) {
  return reduce(count, at_least, term, [](float a, float b) { return b > a ? b : a; });
}

template <class T>
float row_amax(const T* row, int64_t count, float at_least) {
  return max_of(count, at_least, [=](int64_t i) { return std::fabs(widen(row[i])); });
}

}  // namespace trainer::kernels::cpu
