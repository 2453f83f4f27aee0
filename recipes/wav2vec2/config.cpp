#include "recipes/wav2vec2/config.h"

namespace trainer::recipes::wav2vec2 {
namespace {

constexpr int64_t kLongestFrame = 1 << 20;

}  // namespace

void Config::declare(config::Section model) {
  const auto size = [&](const std::string& key, auto& field, const std::string& help) {
    model.add(key, field, help).at_least(1).at_most(1 << 18);
  };
  const auto rate = [&](const std::string& key, double& field, const std::string& help) {
    model.add(key, field, help).at_least(0).below(1);
  };
  size("vocab_size", vocab_size, "Classes of the head; null takes the vocabulary's size");
  model.add("pad_token_id", pad_token_id, "The class that is CTC's blank").at_least(0);
  size("hidden_size", hidden_size, "Width of the residual stream");
  model.add("num_hidden_layers", num_hidden_layers, "Blocks").at_least(1).at_most(1024);
  size("num_attention_heads", num_attention_heads, "Attention heads");
  size("intermediate_size", intermediate_size, "Width of the feed-forward network");
  model.add("layer_norm_eps", layer_norm_eps, "Added to the variance").above(0);
  model.add("do_stable_layer_norm", do_stable_layer_norm,
            "Blocks normalise before each branch, and not after it");

  size("conv_dim", conv_dim, "Channels of each convolution of the feature encoder");
  size("conv_kernel", conv_kernel, "The kernel size of each convolution of the feature encoder");
  size("conv_stride", conv_stride, "The stride of each convolution of the feature encoder");
  model.add("conv_bias", conv_bias, "The feature encoder's convolutions have biases");
  model.choice(
      "feat_extract_norm", feat_extract_norm, {"group", "layer"},
      "A group norm after the feature encoder's first convolution, or a layer norm after each");
  size("num_conv_pos_embeddings", num_conv_pos_embeddings,
       "The kernel size of the positional convolution");
  size("num_conv_pos_embedding_groups", num_conv_pos_embedding_groups,
       "The groups of the positional convolution");

  rate("feat_proj_dropout", feat_proj_dropout, "Dropout on the projected features");
  rate("hidden_dropout", hidden_dropout, "Dropout before the blocks and on their branches");
  rate("attention_dropout", attention_dropout, "Dropout on the attention weights");
  rate("activation_dropout", activation_dropout, "Dropout inside the feed-forward network");
  rate("final_dropout", final_dropout, "Dropout before the head");
  rate("layerdrop", layerdrop, "The chance that a step skips a block");
  model.add("apply_spec_augment", apply_spec_augment, "Mask frames and features in training");
  const auto masks = [&](const std::string& axis, const std::string& what, double& prob,
                         int64_t& length, int64_t& fewest) {
    model.add(axis + "_prob", prob, "The share of a clip's " + what + " to mask, before overlaps")
        .at_least(0)
        .at_most(1);
    size(axis + "_length", length, "The " + what + " in one mask");
    model.add(axis + "_min_masks", fewest, "The fewest such masks in a clip").at_least(0);
  };
  masks("mask_time", "frames", mask_time_prob, mask_time_length, mask_time_min_masks);
  masks("mask_feature", "features", mask_feature_prob, mask_feature_length, mask_feature_min_masks);
  model.choice("ctc_loss_reduction", ctc_loss_reduction, {"sum", "mean"},
               "sum divides the step's summed loss by its labels; mean averages each clip's loss "
               "per label");
  model.add("initializer_range", initializer_range, "The standard deviation of the initial weights")
      .at_least(0);
}

void Config::check() const {
  if (conv_dim.empty() || conv_dim.size() > 64 || conv_kernel.size() != conv_dim.size() ||
      conv_stride.size() != conv_dim.size()) {
    reject(
        "model.conv_dim, conv_kernel and conv_stride have {}, {} and {} items; give each one "
        "for every convolution, of which there may be 1 to 64",
        conv_dim.size(), conv_kernel.size(), conv_stride.size());
  }
  for (const auto& [key, parts] :
       {std::pair{"num_attention_heads", num_attention_heads},
        std::pair{"num_conv_pos_embedding_groups", num_conv_pos_embedding_groups}}) {
    if (hidden_size % parts == 0) continue;
    reject("model.{}: {} does not divide model.hidden_size ({}); change either", key, parts,
           hidden_size);
  }
  data::audio::Framing framing;
  for (size_t layer = 0; layer < conv_dim.size(); ++layer) {
    framing = framing.then(conv_kernel[layer], conv_stride[layer]);
    if (std::max(framing.window, framing.hop) <= kLongestFrame) continue;
    reject("model.conv_kernel and conv_stride make frames of over {} samples; lower them",
           kLongestFrame);
  }
}

data::audio::Framing Config::framing() const {
  data::audio::Framing framing;
  for (size_t layer = 0; layer < conv_dim.size(); ++layer)
    framing = framing.then(conv_kernel[layer], conv_stride[layer]);
  return framing;
}

void check_implemented(const config::Node& pretrained) {
  const config::Node::Map implemented{{"hidden_act", "gelu"},
                                      {"feat_extract_activation", "gelu"},
                                      {"add_adapter", false},
                                      {"adapter_attn_dim", {}}};
  for (const auto& [key, only] : implemented) {
    const config::Node* value = pretrained.find(key);
    if (!value || *value == only) continue;
    reject("{}: {} is {}, which is not implemented; only models with {} can be loaded",
           value->origin(), key, value->text(), only.text());
  }
}

}  // namespace trainer::recipes::wav2vec2
