#pragma once

#include "framework/config/schema.h"

namespace trainer::recipes {

/// The frequencies of rotary position embeddings, with Llama 3's scaling for long contexts.
struct RopeConfig {
  enum class Type : uint8_t { Default, Linear, Llama3 };

  double theta = 10000;
  Type type = Type::Default;
  double factor = 1;
  double low_freq_factor = 1;
  double high_freq_factor = 4;
  int64_t original_positions = 8192;

  void declare(config::Section model);
  /// Brings each spelling that config.json has had to `rope_theta` and `rope_scaling.rope_type`.
  static void translate(config::Node& pretrained);
  /// Writes both spellings, since a reader that knows only the other silently takes a default.
  void respell(config::Node& config) const;

  std::vector<float> frequencies(int64_t head_dim) const;
};

}  // namespace trainer::recipes
