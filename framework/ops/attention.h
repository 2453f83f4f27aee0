#pragma once

#include "framework/ops/context.h"

namespace trainer::ops {

struct Heads {
  int64_t query, key_value, width;

  int64_t qkv_features() const { return (query + 2 * key_value) * width; }
};

/// The keys that a query sees.
struct AttentionMask {
  bool causal = true;
  int64_t window = 0;  ///< Only those less than this far from it; 0 is any distance.
};

/// Attention over q | k | v, within each packed sequence, or each run of context.seq_len rows.
Variable attention(Context& context, const Variable& qkv, const Heads& heads, const Dropout& mask,
                   AttentionMask reach = {});

/// Causal attention that also sees what earlier passes left in context.cache for this `layer`.
Variable cached_attention(Context& context, const Variable& qkv, const Heads& heads, int64_t window,
                          const std::string& layer);

/// The RMS norm of each head of q and of k, with F32 weights that the heads share. Move `qkv` in
/// and it is done in place.
Variable norm_heads(Context& context, Variable qkv, const Heads& heads, Weight& for_queries,
                    Weight& for_keys, float eps);

/// cos | sin for each position, from one frequency for each pair of a head's features.
Tensor rope_table(Device& device, const std::vector<float>& frequencies, int64_t positions);

/// Rotates the q and k of q | k | v. Move `qkv` in and it is done in place.
Variable rope(Context& context, Variable qkv, const Heads& heads, const Tensor& table);

}  // namespace trainer::ops
