#pragma once

#include "framework/config/schema.h"
#include "framework/data/audio/framing.h"

namespace trainer::recipes::wav2vec2 {

enum class ConvolutionNorm : uint8_t { Group, Layer };
enum class Reduction : uint8_t { Sum, Mean };

/// With the names and the defaults of Transformers' Wav2Vec2Config.
struct Config {
  std::optional<int64_t> vocab_size;
  int64_t pad_token_id = 0;
  int64_t hidden_size = 768;
  int64_t num_hidden_layers = 12;
  int64_t num_attention_heads = 12;
  int64_t intermediate_size = 3072;
  double layer_norm_eps = 1e-5;
  bool do_stable_layer_norm = false;

  std::vector<int64_t> conv_dim{512, 512, 512, 512, 512, 512, 512};
  std::vector<int64_t> conv_kernel{10, 3, 3, 3, 3, 2, 2};
  std::vector<int64_t> conv_stride{5, 2, 2, 2, 2, 2, 2};
  bool conv_bias = false;
  ConvolutionNorm feat_extract_norm = ConvolutionNorm::Group;
  int64_t num_conv_pos_embeddings = 128;
  int64_t num_conv_pos_embedding_groups = 16;

  double feat_proj_dropout = 0;
  double hidden_dropout = 0.1;
  double attention_dropout = 0.1;
  double activation_dropout = 0.1;
  double final_dropout = 0.1;
  double layerdrop = 0.1;
  bool apply_spec_augment = true;
  double mask_time_prob = 0.05;
  int64_t mask_time_length = 10;
  int64_t mask_time_min_masks = 2;
  double mask_feature_prob = 0;
  int64_t mask_feature_length = 10;
  int64_t mask_feature_min_masks = 0;
  Reduction ctc_loss_reduction = Reduction::Sum;
  double initializer_range = 0.02;

  void declare(config::Section model);
  /// Rejects sizes that do not fit together.
  void check() const;
  data::audio::Framing framing() const;
};

/// Rejects a config.json with a setting that is not implemented.
void check_implemented(const config::Node& pretrained);

}  // namespace trainer::recipes::wav2vec2
