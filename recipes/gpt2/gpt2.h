#pragma once

#include "framework/engine/recipe.h"

namespace trainer::recipes {

std::unique_ptr<engine::Recipe> make_gpt2();

}  // namespace trainer::recipes
