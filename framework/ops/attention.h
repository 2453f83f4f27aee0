#pragma once

#include "framework/ops/context.h"

namespace trainer::ops {

struct Heads {
  int64_t query, key_value, width;

  int64_t qkv_features() const { return (query + 2 * key_value) * width; }
};

/// Causal attention over q | k | v.
Variable attention(Context& context, const Variable& qkv, const Heads& heads, const Dropout& mask);

/// cos | sin for each position, from one frequency for each pair of a head's features.
Tensor rope_table(Device& device, const std::vector<float>& frequencies, int64_t positions);

/// Rotates the q and k of q | k | v. Move `qkv` in and it is done in place.
Variable rope(Context& context, Variable qkv, const Heads& heads, const Tensor& table);

}  // namespace trainer::ops
