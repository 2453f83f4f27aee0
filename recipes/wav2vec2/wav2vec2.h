#pragma once

#include "framework/engine/recipe.h"

namespace trainer::recipes {

/// wav2vec 2.0 (Baevski et al., 2020) with a CTC head: speech to text.
std::unique_ptr<engine::Recipe> make_wav2vec2();

}  // namespace trainer::recipes
