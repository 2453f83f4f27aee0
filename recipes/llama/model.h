#pragma once

#include "framework/nn/decoder.h"
#include "recipes/llama/rope.h"

namespace trainer::recipes {

struct LlamaConfig {
  int64_t hidden_size = 4096;
  int64_t intermediate_size = 11008;
  int64_t num_hidden_layers = 32;
  int64_t num_attention_heads = 32;
  std::optional<int64_t> num_key_value_heads;
  std::optional<int64_t> head_dim;
  int64_t max_position_embeddings = 2048;
  double rms_norm_eps = 1e-6;
  RopeConfig rope;
  double attention_dropout = 0;
  double initializer_range = 0.02;
  bool attention_bias = false;
  bool qkv_bias = false;
  bool mlp_bias = false;
  bool head_norms = false;
  bool tie_word_embeddings = false;
  std::optional<int64_t> pad_token_id;

  ops::Heads heads() const {
    return {num_attention_heads, num_key_value_heads.value_or(num_attention_heads),
            head_dim.value_or(hidden_size / num_attention_heads)};
  }
};

using ExpertsOfLayer = std::function<std::optional<nn::Moe::Spec>(int64_t layer)>;

/// `windows` has each layer's sliding window, or 0 where it has none.
std::unique_ptr<nn::Model> build_llama(const LlamaConfig& config, int64_t vocab_size,
                                       const std::vector<int64_t>& windows,
                                       const ExpertsOfLayer& experts = {});

}  // namespace trainer::recipes
