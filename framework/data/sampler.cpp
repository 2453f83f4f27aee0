// Changing the order here changes how a stopped run continues.

#include "framework/data/sampler.h"

#include <algorithm>
#include <bit>
#include <stdexcept>

#include "kernels/api/random.h"

namespace trainer::data {
namespace {

// A Feistel network on only a few bits favours some orders.
constexpr int kMinHalfBits = 4;
constexpr uint32_t kRounds = 8;

/// A bijection on numbers of `2 * half_bits` bits, chosen by the key and the epoch.
uint64_t feistel(uint64_t value, int half_bits, uint64_t key, uint64_t epoch) {
  const uint64_t mask = (uint64_t{1} << half_bits) - 1;
  uint64_t left = value >> half_bits;
  uint64_t right = value & mask;
  for (uint32_t round = 0; round < kRounds; ++round) {
    const Random128 counter{static_cast<uint32_t>(right), round, static_cast<uint32_t>(epoch),
                            static_cast<uint32_t>(epoch >> 32)};
    left ^= philox(key, counter).x & mask;
    std::swap(left, right);
  }
  return (left << half_bits) | right;
}

}  // namespace

int64_t Sampler::at(int64_t position) const {
  if (size < 1 || position < 0) throw std::out_of_range("the sampler has no such position");
  if (!shuffle) return position % size;

  const uint64_t last = size - 1;
  const int half_bits = std::max(kMinHalfBits, static_cast<int>(std::bit_width(last) + 1) / 2);
  const uint64_t key = random_key(seed, "data.shuffle");
  // Cycle walking: following the permutation until it is back in range is again a bijection.
  uint64_t index = position % size;
  do {
    index = feistel(index, half_bits, key, position / size);
  } while (index > last);
  return static_cast<int64_t>(index);
}

}  // namespace trainer::data
