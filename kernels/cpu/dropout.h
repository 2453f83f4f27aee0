#pragma once

#include "kernels/cpu/tile.h"

namespace trainer::kernels::cpu {

/// out = dropout(in) + residual for one row. `residual` may be null, and `out` either input.
template <class T>
void dropout_add_row(const Dropout& dropout, int64_t row, const T* in, const T* residual, T* out,
                     int64_t cols) {
  if (!dropout.active() && residual) {
#pragma omp simd
    for (int64_t i = 0; i < cols; ++i) out[i] = narrow<T>(widen(in[i]) + widen(residual[i]));
    return;
  }
  constexpr int kGroups = 16;
  constexpr int64_t kSpan = kGroups * Dropout::kGroup;
  const Dropout mask = dropout;  // a copy, which the stores below cannot alias
  const Dropout::Place place = mask.place_of(mask.first_row + static_cast<uint32_t>(row));
  const float kept = mask.kept_scale();
  for (int64_t first = 0; first < cols; first += kSpan) {
    uint32_t words[kSpan / 2];
    const auto first_group = static_cast<uint32_t>(first / Dropout::kGroup);
    for (uint32_t group = 0; group < kGroups; ++group) {
      const Random128 bits = mask.draw(place.sample, place.position, first_group + group);
      words[4 * group] = bits.x;
      words[4 * group + 1] = bits.y;
      words[4 * group + 2] = bits.z;
      words[4 * group + 3] = bits.w;
    }
    uint16_t draws[kSpan];  // little-endian halves, as Dropout::keeps reads them
    std::memcpy(draws, words, sizeof draws);
    const int64_t count = std::min(kSpan, cols - first);
    float dropped[kSpan];
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) {
      dropped[i] = widen(in[first + i]) * (draws[i] >= mask.threshold ? kept : 0.0F);
    }
    if (residual) {
#pragma omp simd
      for (int64_t i = 0; i < count; ++i) dropped[i] += widen(residual[first + i]);
    }
    convert_row(dropped, out + first, count);
  }
}

}  // namespace trainer::kernels::cpu
