#pragma once

// The spellings that RoPE's settings have had in config.json.

#include "recipes/llama/rope.h"

namespace trainer::recipes {

/// Brings them to `rope_theta`, `partial_rotary_factor` and the declared keys of `rope_scaling`.
/// `pretrained` must have max_position_embeddings.
void translate_rope(config::Node& pretrained);

/// Writes both spellings, since a reader that knows only the other silently takes a default.
void respell_rope(const RopeConfig& rope, config::Node& config);

}  // namespace trainer::recipes
