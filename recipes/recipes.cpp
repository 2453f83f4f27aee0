#include "recipes/recipes.h"

#include "recipes/gpt2/gpt2.h"
#include "recipes/llama/llama.h"
#include "recipes/wav2vec2/wav2vec2.h"

namespace trainer::recipes {

Recipes shipped() {
  return {{"gpt2", make_gpt2},        {"llama", make_llama}, {"mistral", make_mistral},
          {"qwen2", make_qwen2},      {"qwen3", make_qwen3}, {"qwen3_moe", make_qwen3_moe},
          {"wav2vec2", make_wav2vec2}};
}

}  // namespace trainer::recipes
