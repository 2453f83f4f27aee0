#pragma once

#include <cstdint>

namespace trainer::data {

/// The order of samples, as a function: it has no state to save and no table to build.
struct Sampler {
  int64_t size;
  bool shuffle;
  uint64_t seed;

  /// The index of the sample drawn after `position` others. Each run of `size` positions is one
  /// epoch, which visits every sample once, in an order of its own if shuffled.
  int64_t at(int64_t position) const;
};

}  // namespace trainer::data
