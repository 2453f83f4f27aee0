#pragma once

// What training hides from the model, as functions of the seed, the step and a clip's place.

#include "framework/ops/clips.h"

namespace trainer::recipes::wav2vec2 {

/// SpecAugment along one axis, by Transformers' rule: spans start at distinct places and may
/// overlap.
struct MaskRule {
  std::string name;
  double share;
  int64_t length, fewest;

  /// The runs that are masked, of the `extent` places of the micro-batch's clip number `clip`.
  std::vector<ops::Range> draw(const ops::Context& context, int64_t clip, int64_t extent) const;
};

/// The same for all clips of a step, so that every rank runs the same layers. Never in a plan,
/// which must bound every step.
bool skips_block(const ops::Context& context, const std::string& name, double rate);

}  // namespace trainer::recipes::wav2vec2
