#pragma once

#include "framework/ops/context.h"
#include "framework/ops/heads.h"
#include "framework/ops/norm.h"

namespace trainer::ops {

/// The RMS norm of each head of q and of k, with F32 weights that the heads share. Move `qkv` in
/// and it is done in place.
Variable norm_heads(Context& context, Variable qkv, const Heads& heads,
                    const Normalization& queries, const Normalization& keys);

/// The same, but with one norm over all heads of q and one over all of k. A tensor-parallel rank
/// has the weights of its own heads, and each pass all-reduces two sums for each token.
Variable norm_across_heads(Context& context, Variable qkv, const Heads& heads,
                           const Normalization& queries, const Normalization& keys);

}  // namespace trainer::ops
