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
  bool mlp_bias = false;
  bool tie_word_embeddings = false;
  std::optional<int64_t> pad_token_id;

  // The keys of other families.
  std::optional<int64_t> query_pre_attn_scalar;
  std::optional<double> clip_qkv;
  double resid_pdrop = 0;

  // What other families fix, and have no key for.
  enum class QkNorm : uint8_t { None, EachHead, AllHeads };
  QkNorm qk_norm = QkNorm::None;
  ops::ActivationKind activation = ops::ActivationKind::SwiGlu;
  bool qkv_bias = false;
  bool fused_tensors = false;  ///< Files have qkv_proj and gate_up_proj, and not their parts.
  bool pre_norms = true, post_norms = false;  ///< As in nn::DecoderBlock.
  bool zero_centered_norms = false;
  bool scales_embeddings = false;  ///< By the square root of hidden_size.

  ops::Heads heads() const;
};

/// What may differ from one block to the next.
struct LlamaLayer {
  int64_t window = 0;                ///< As in nn::Attention.
  const RopeConfig* rope = nullptr;  ///< Null for no RoPE.
  std::optional<nn::Moe::Spec> moe;  ///< Its name is within the block's.
};

std::unique_ptr<nn::Model> build_llama(const LlamaConfig& config, int64_t vocab_size,
                                       const std::vector<LlamaLayer>& layers);

}  // namespace trainer::recipes
