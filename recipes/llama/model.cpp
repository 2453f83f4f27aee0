#include "recipes/llama/model.h"

#include <cmath>
#include <map>

namespace trainer::recipes {
namespace {

using Outputs = std::vector<nn::Linear::Output>;

/// The specs of a model's layers, under the names that Transformers gives them.
struct Specs {
  nn::Norm::Spec norm(std::string name, int64_t width) const {
    return {.name = std::move(name),
            .kind = ops::NormKind::Rms,
            .width = width,
            .eps = config.rms_norm_eps,
            .zero_centered = config.zero_centered_norms};
  }

  nn::Linear::Spec linear(std::string name, int64_t in, int64_t out, bool bias) const {
    return {.name = std::move(name),
            .in_features = in,
            .out_features = out,
            .bias = bias,
            .init = init};
  }

  /// Layers that read the residual stream, in one matmul.
  nn::Linear::Spec fused(std::string name, Outputs outputs, bool bias) const {
    nn::Linear::Spec spec = linear(std::move(name), config.hidden_size, 0, bias);
    if (!config.fused_tensors) {
      spec.fused = std::move(outputs);
      return spec;
    }
    for (const nn::Linear::Output& output : outputs) {
      spec.sections.push_back(output.features);
      spec.out_features += output.features;
    }
    return spec;
  }

  std::optional<nn::Attention::HeadNorms> head_norms(const std::string& attention) const {
    if (config.qk_norm == LlamaConfig::QkNorm::None) return std::nullopt;
    const bool all = config.qk_norm == LlamaConfig::QkNorm::AllHeads;
    return nn::Attention::HeadNorms{
        norm(attention + "q_norm", (all ? heads.query : 1) * heads.width),
        norm(attention + "k_norm", (all ? heads.key_value : 1) * heads.width), all};
  }

  nn::DecoderBlock::Spec block(const std::string& name, const LlamaLayer& layer,
                               const nn::Rotary* rotary) const {
    const int64_t width = config.hidden_size;
    const int64_t inner = config.intermediate_size;
    const int64_t queries = heads.query * heads.width;
    const int64_t keys = heads.key_value * heads.width;
    const std::string attention = name + "self_attn.";
    const std::string mlp = name + "mlp.";
    nn::DecoderBlock::Spec spec{
        .attention_norm = norm(name + "input_layernorm", width),
        .qkv = fused(attention + "qkv_proj",
                     {{attention + "q_proj", queries},
                      {attention + "k_proj", keys},
                      {attention + "v_proj", keys}},
                     config.attention_bias || config.qkv_bias),
        .heads = heads,
        .head_norms = head_norms(attention),
        .rotary = rotary,
        .window = layer.window,
        .attention_dropout = config.attention_dropout,
        .attention_out = linear(attention + "o_proj", queries, width, config.attention_bias),
        .mlp_norm = norm(name + "post_attention_layernorm", width),
        .up = fused(mlp + "gate_up_proj", {{mlp + "gate_proj", inner}, {mlp + "up_proj", inner}},
                    config.mlp_bias),
        .activation = config.activation,
        .down = linear(mlp + "down_proj", inner, width, config.mlp_bias),
        .residual_dropout = config.resid_pdrop,
        .moe = layer.moe,
        .clip_qkv = config.clip_qkv.value_or(0),
        .pre_norms = config.pre_norms};
    if (config.post_norms) {
      spec.post_norms = {spec.mlp_norm, norm(name + "post_feedforward_layernorm", width)};
      spec.mlp_norm.name = name + "pre_feedforward_layernorm";
    }
    if (spec.moe) {
      spec.moe->name = name + spec.moe->name;
      spec.moe->width = width;
      spec.moe->init = init;
    }
    return spec;
  }

  const LlamaConfig& config;
  ops::Heads heads = config.heads();
  InitRule init = InitRule::normal(config.initializer_range);
};

class Model final : public nn::Model {
 public:
  Model(const LlamaConfig& config, int64_t vocab_size, const std::vector<LlamaLayer>& layers) {
    const Specs specs{config};
    const int64_t width = config.hidden_size;
    std::map<const RopeConfig*, const nn::Rotary*> rotaries{{nullptr, nullptr}};
    for (const LlamaLayer& layer : layers) {
      if (!rotaries.contains(layer.rope))
        rotaries[layer.rope] = &add<nn::Rotary>(layer.rope->frequencies(specs.heads.width));
    }
    const nn::NamedTensor tokens{"model.embed_tokens.weight", {vocab_size, width}, specs.init};
    nn::Parameter* tied = config.tie_word_embeddings ? &add_parameter({tokens}) : nullptr;
    nn::TokenStem::Spec stem{tokens, tied};
    if (config.pad_token_id) stem.padding_id = (*config.pad_token_id + vocab_size) % vocab_size;
    if (config.scales_embeddings) stem.scale = std::sqrt(width);
    add_unit<nn::TokenStem>(stem);
    for (size_t i = 0; i < layers.size(); ++i) {
      add_unit<nn::DecoderBlock>(
          specs.block(fmt::format("model.layers.{}.", i), layers[i], rotaries.at(layers[i].rope)));
    }
    nn::Linear::Spec classifier = specs.linear("lm_head", width, vocab_size, false);
    classifier.tied = tied;
    add_unit<nn::LanguageHead>(specs.norm("model.norm", width), classifier);
  }
};

}  // namespace

ops::Heads LlamaConfig::heads() const {
  return {num_attention_heads, num_key_value_heads.value_or(num_attention_heads),
          head_dim.value_or(hidden_size / num_attention_heads),
          query_pre_attn_scalar ? 1 / std::sqrt(*query_pre_attn_scalar) : 0};
}

std::unique_ptr<nn::Model> build_llama(const LlamaConfig& config, int64_t vocab_size,
                                       const std::vector<LlamaLayer>& layers) {
  return std::make_unique<Model>(config, vocab_size, layers);
}

}  // namespace trainer::recipes
