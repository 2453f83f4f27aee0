#pragma once

#include <vector>

#include "framework/ops/context.h"
#include "framework/ops/heads.h"

namespace trainer::ops {

/// One frequency for each pair of the features that are rotated, which are the first of a head.
struct RopeFrequencies : std::vector<float> {
  float scale = 1;  ///< Of cos and sin.
  /// For LongRoPE: a sequence of more tokens than this has `of_long_sequences` at all positions.
  int64_t short_length = 0;
  std::vector<float> of_long_sequences;
};

/// cos | sin for each position.
struct RopeTables {
  Tensor table;
  Tensor of_long_sequences;  ///< If set, it serves the sequences that are longer than `table`.
};

RopeTables rope_tables(Device& device, const RopeFrequencies& frequencies, int64_t positions);

/// Rotates the q and k of q | k | v. Move `qkv` in and it is done in place. A sequence's own length
/// chooses its table, so what shares its micro-batch changes nothing.
Variable rope(Context& context, Variable qkv, const Heads& heads, const RopeTables& tables);

}  // namespace trainer::ops
