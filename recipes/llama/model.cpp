#include "recipes/llama/model.h"

namespace trainer::recipes {
namespace {

class Model final : public nn::Model {
 public:
  Model(const LlamaConfig& config, int64_t vocab_size, const std::vector<int64_t>& windows,
        const ExpertsOfLayer& experts) {
    const int64_t width = config.hidden_size;
    const int64_t inner = config.intermediate_size;
    const ops::Heads heads = config.heads();
    const int64_t queries = heads.query * heads.width;
    const int64_t keys = heads.key_value * heads.width;
    const InitRule init = InitRule::normal(config.initializer_range);
    const auto norm = [&](std::string name, int64_t features) {
      return nn::Norm::Spec{std::move(name), ops::NormKind::Rms, features, config.rms_norm_eps};
    };
    const auto linear = [&](std::string name, int64_t in, int64_t out, bool bias) {
      return nn::Linear::Spec{.name = std::move(name),
                              .in_features = in,
                              .out_features = out,
                              .bias = bias,
                              .init = init};
    };
    const auto fused = [&](std::string name, std::vector<nn::Linear::Output> outputs, bool bias) {
      return nn::Linear::Spec{.name = std::move(name),
                              .in_features = width,
                              .fused = std::move(outputs),
                              .bias = bias,
                              .init = init};
    };

    const auto& rotary = add<nn::Rotary>(config.rope.frequencies(heads.width));
    const nn::NamedTensor tokens{"model.embed_tokens.weight", {vocab_size, width}, init};
    nn::Parameter* tied = config.tie_word_embeddings ? &add_parameter({tokens}) : nullptr;
    nn::TokenStem::Spec stem{tokens, tied};
    if (config.pad_token_id) stem.padding_id = (*config.pad_token_id + vocab_size) % vocab_size;
    add_unit<nn::TokenStem>(stem);
    for (int64_t layer = 0; layer < config.num_hidden_layers; ++layer) {
      const std::string block = fmt::format("model.layers.{}.", layer);
      const std::string attention = block + "self_attn.";
      const std::string mlp = block + "mlp.";
      const nn::Attention::HeadNorms head_norms{norm(attention + "q_norm", heads.width),
                                                norm(attention + "k_norm", heads.width)};
      std::optional<nn::Moe::Spec> moe = experts ? experts(layer) : std::nullopt;
      if (moe) {
        moe->name = block + moe->name;
        moe->width = width;
        moe->init = init;
      }
      add_unit<nn::DecoderBlock>(nn::DecoderBlock::Spec{
          .attention_norm = norm(block + "input_layernorm", width),
          .qkv = fused(attention + "qkv_proj",
                       {{attention + "q_proj", queries},
                        {attention + "k_proj", keys},
                        {attention + "v_proj", keys}},
                       config.attention_bias || config.qkv_bias),
          .heads = heads,
          .head_norms = config.head_norms ? std::optional(head_norms) : std::nullopt,
          .rotary = &rotary,
          .window = windows[layer],
          .attention_dropout = config.attention_dropout,
          .attention_out = linear(attention + "o_proj", queries, width, config.attention_bias),
          .mlp_norm = norm(block + "post_attention_layernorm", width),
          .up = fused(mlp + "gate_up_proj", {{mlp + "gate_proj", inner}, {mlp + "up_proj", inner}},
                      config.mlp_bias),
          .activation = ops::ActivationKind::SwiGlu,
          .down = linear(mlp + "down_proj", inner, width, config.mlp_bias),
          .moe = moe});
    }
    nn::Linear::Spec classifier = linear("lm_head", width, vocab_size, false);
    classifier.tied = tied;
    add_unit<nn::LanguageHead>(norm("model.norm", width), classifier);
  }
};

}  // namespace

std::unique_ptr<nn::Model> build_llama(const LlamaConfig& config, int64_t vocab_size,
                                       const std::vector<int64_t>& windows,
                                       const ExpertsOfLayer& experts) {
  return std::make_unique<Model>(config, vocab_size, windows, experts);
}

}  // namespace trainer::recipes
