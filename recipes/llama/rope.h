#pragma once

#include "framework/config/schema.h"
#include "framework/ops/rope.h"

namespace trainer::recipes {

/// The frequencies of rotary position embeddings, with their scaling for long contexts.
struct RopeConfig {
  enum class Type : uint8_t { Default, Linear, Llama3, Yarn, LongRope };

  double theta = 10000;
  double partial_rotary_factor = 1;  ///< Only a family that has this key declares it.
  Type type = Type::Default;
  double factor = 1;
  int64_t original_positions = 8192;
  double low_freq_factor = 1, high_freq_factor = 4;
  double beta_fast = 32, beta_slow = 1;
  bool truncate = true;
  std::vector<double> short_factor, long_factor;
  std::optional<double> attention_factor;

  void declare(config::Section model);
  ops::RopeFrequencies frequencies(int64_t head_dim) const;
};

}  // namespace trainer::recipes
