#pragma once

#include "framework/engine/recipe.h"

namespace trainer::recipes {

std::unique_ptr<engine::Recipe> make_llama();

}  // namespace trainer::recipes
