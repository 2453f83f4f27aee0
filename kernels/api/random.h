#pragma once

// Randomness as a function of a key and a counter, so that it never depends on the layout.
// Changing anything here changes how a stopped run continues.

#include "kernels/api/dtype.h"

namespace trainer {

struct Random128 {
  uint32_t x, y, z, w;
};

/// Philox4x32-10 (Salmon et al., 2011).
TRAINER_SHARED Random128 philox(uint64_t key, Random128 counter) {
  auto low = static_cast<uint32_t>(key);
  auto high = static_cast<uint32_t>(key >> 32);
#ifdef __CUDACC__
#pragma unroll
#else
#pragma GCC unroll 10
#endif
  for (int round = 0; round < 10; ++round) {
    const uint64_t first = uint64_t{0xD2511F53U} * counter.x;
    const uint64_t second = uint64_t{0xCD9E8D57U} * counter.z;
    counter = {static_cast<uint32_t>(second >> 32) ^ counter.y ^ low, static_cast<uint32_t>(second),
               static_cast<uint32_t>(first >> 32) ^ counter.w ^ high, static_cast<uint32_t>(first)};
    low += 0x9E3779B9U;
    high += 0xBB67AE85U;
  }
  return counter;
}

/// The key of one named use of a run's seed.
inline uint64_t random_key(uint64_t seed, std::string_view name) {
  uint64_t key = seed;
  for (const char letter : name) {
    const Random128 mixed = philox(key, {static_cast<unsigned char>(letter), 0, 0, 0});
    key = (uint64_t{mixed.y} << 32) | mixed.x;
  }
  return key;
}

/// A dropout mask over (sample, position, feature), regenerated wherever it is needed.
/// Row r of a micro-batch is position r % seq_len of sample r / seq_len, unless it has `places`.
struct Dropout {
  static constexpr int kGroup = 8;  ///< Consecutive features that share one draw, 16 bits each.

  uint32_t threshold = 0;  ///< The rate in 65536ths; 0 is off.
  uint32_t step = 0;
  uint32_t first_sample = 0;  ///< The micro-batch's place in the global batch.
  uint32_t seq_len = 1;
  uint64_t key = 0;
  // For a rank that has only some of the micro-batch's rows, or of attention's heads.
  uint32_t first_row = 0;
  uint32_t first_position = 0;
  /// For a packed micro-batch: each of its rows' sample and position, as [rows][2]. It covers all
  /// of the micro-batch, padding included, since first_row is an index into it.
  const int32_t* places = nullptr;

  struct Place {
    uint32_t sample, position;
  };

  /// Of a row of the whole micro-batch.
  TRAINER_SHARED Place place_of(uint32_t row) const {
    if (!places) return {row / seq_len, row % seq_len};
    const int32_t* place = places + 2 * int64_t{row};
    return {static_cast<uint32_t>(place[0]), static_cast<uint32_t>(place[1])};
  }
  TRAINER_SHARED bool active() const { return threshold != 0; }
  TRAINER_SHARED float kept_scale() const {
    return 65536.0F / static_cast<float>(65536U - threshold);
  }
  TRAINER_SHARED Random128 draw(uint32_t sample, uint32_t position, uint32_t group) const {
    return philox(key, {group, first_position + position, first_sample + sample, step});
  }
  /// Whether feature `kGroup * group + index` survives, given its group's draw.
  TRAINER_SHARED bool keeps(Random128 bits, int index) const {
    const uint32_t pair = index < 4 ? (index < 2 ? bits.x : bits.y) : (index < 6 ? bits.z : bits.w);
    return ((index & 1) != 0 ? pair >> 16 : pair & 0xFFFFU) >= threshold;
  }
};

}  // namespace trainer
