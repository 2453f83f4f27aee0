#pragma once

#include "framework/ops/context.h"
#include "framework/ops/heads.h"

namespace trainer::ops {

/// cos | sin for each position, from one frequency for each pair of a head's features.
Tensor rope_table(Device& device, const std::vector<float>& frequencies, int64_t positions);

/// Rotates the q and k of q | k | v. Move `qkv` in and it is done in place.
Variable rope(Context& context, Variable qkv, const Heads& heads, const Tensor& table);

}  // namespace trainer::ops
