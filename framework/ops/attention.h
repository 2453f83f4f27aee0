#pragma once

#include "framework/ops/context.h"
#include "framework/ops/heads.h"

namespace trainer::ops {

/// The keys that a query sees.
struct AttentionMask {
  bool causal = true;
  int64_t window = 0;  ///< Only those less than this far from it; 0 is any distance.
};

/// Attention over q | k | v, within each packed sequence, or each run of context.seq_len rows.
/// A sequence may go on across context-parallel ranks.
Variable attention(Context& context, const Variable& qkv, const Heads& heads, const Dropout& mask,
                   AttentionMask reach = {});

/// Causal attention that also sees what earlier passes left in context.cache for this `layer`.
Variable cached_attention(Context& context, const Variable& qkv, const Heads& heads, int64_t window,
                          const std::string& layer);

}  // namespace trainer::ops
