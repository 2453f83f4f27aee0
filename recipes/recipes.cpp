#include "recipes/recipes.h"

#include "recipes/gpt2/gpt2.h"
#include "recipes/llama/llama.h"
#include "recipes/wav2vec2/wav2vec2.h"

namespace trainer::recipes {

Recipes shipped() {
  // The reference of keys describes a family by how it differs from an earlier one.
  return {{"gpt2", make_gpt2},
          {"llama", make_llama},
          {"mistral", make_mistral},
          {"qwen2", make_qwen2},
          {"qwen3", make_qwen3},
          {"qwen3_moe", make_qwen3_moe},
          {"gemma3_text", make_gemma3_text},
          {"gemma3", make_gemma3},
          {"mixtral", make_mixtral},
          {"olmo2", make_olmo2},
          {"olmo3", make_olmo3},
          {"olmoe", make_olmoe},
          {"phi3", make_phi3},
          {"smollm3", make_smollm3},
          {"wav2vec2", make_wav2vec2}};
}

}  // namespace trainer::recipes
