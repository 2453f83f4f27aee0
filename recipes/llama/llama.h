#pragma once

#include "framework/engine/recipe.h"

namespace trainer::recipes {

std::unique_ptr<engine::Recipe> make_llama();
/// A Llama whose queries, keys and values have biases, and nothing else has.
std::unique_ptr<engine::Recipe> make_qwen2();

}  // namespace trainer::recipes
