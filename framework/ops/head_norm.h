#pragma once

#include "framework/ops/context.h"
#include "framework/ops/heads.h"

namespace trainer::ops {

/// The RMS norm of each head of q and of k, with F32 weights that the heads share. Move `qkv` in
/// and it is done in place.
Variable norm_heads(Context& context, Variable qkv, const Heads& heads, Weight& for_queries,
                    Weight& for_keys, float eps);

}  // namespace trainer::ops
