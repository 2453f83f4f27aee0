#include <numeric>
#include <vector>

#include "kernels/cpu/reduce.h"

namespace trainer::kernels::cpu {
namespace {

/// Shares out the elements of many arrays as if they were one: body(array, first, count, part).
template <class Array, class Body>
void for_elements(const Team& team, std::span<const Array> arrays, const Body& body) {
  int64_t total = 0;
  for (const Array& array : arrays) total += array.count;
  for_ranges(team, total, 1, [&](Range range) {
    int64_t start = 0;
    for (const Array& array : arrays) {
      const int64_t first = std::max<int64_t>(range.begin - start, 0);
      const int64_t last = std::min(range.end - start, array.count);
      if (first < last) body(array, first, last - first, range.part);
      start += array.count;
    }
  });
}

}  // namespace

void run(const SumSquares& call, const Team& team) {
  std::vector<double> sums(team.threads);
  for_elements(team, call.arrays,
               [&](const FloatArray& array, int64_t first, int64_t count, int part) {
                 sums[part] += long_sum_of(
                     count, [data = array.data + first](int64_t i) { return data[i] * data[i]; });
               });
  *call.out += std::accumulate(sums.begin(), sums.end(), 0.0);
}

void run(const AdamW& call, const Team& team) {
  if (!std::isfinite(*call.grad_sum_squares)) return;
  for_elements(team, call.tensors,
               [&](const AdamWTensor& whole, int64_t first, int64_t count, int) {
                 // Copies, which the stores below cannot alias.
                 const AdamWTensor tensor = whole;
                 const AdamWStep step = call.step;
                 const float clip = step.clip_factor(*call.grad_sum_squares);
#pragma omp simd
                 for (int64_t i = first; i < first + count; ++i) {
                   step.apply(tensor.grad[i] * clip, tensor.weight_decay, tensor.weight[i],
                              tensor.exp_avg[i], tensor.exp_avg_sq[i]);
                 }
               });
}

}  // namespace trainer::kernels::cpu
