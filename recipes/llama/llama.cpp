#include "recipes/llama/llama.h"

#include "framework/nn/decoder.h"
#include "recipes/language_model/language_model.h"
#include "recipes/llama/rope.h"

namespace trainer::recipes {
namespace {

struct Config {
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
  bool tie_word_embeddings = false;
  std::optional<int64_t> pad_token_id;

  ops::Heads heads() const {
    return {num_attention_heads, num_key_value_heads.value_or(num_attention_heads),
            head_dim.value_or(hidden_size / num_attention_heads)};
  }
};

class Model final : public nn::Model {
 public:
  Model(const Config& config, int64_t vocab_size) {
    const int64_t width = config.hidden_size;
    const int64_t inner = config.intermediate_size;
    const ops::Heads heads = config.heads();
    const int64_t queries = heads.query * heads.width;
    const int64_t keys = heads.key_value * heads.width;
    const InitRule init = InitRule::normal(config.initializer_range);
    const auto norm = [&](std::string name) {
      return nn::Norm::Spec{std::move(name), ops::NormKind::Rms, width, config.rms_norm_eps};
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
      add_unit<nn::DecoderBlock>(nn::DecoderBlock::Spec{
          .attention_norm = norm(block + "input_layernorm"),
          .qkv = fused(attention + "qkv_proj",
                       {{attention + "q_proj", queries},
                        {attention + "k_proj", keys},
                        {attention + "v_proj", keys}},
                       config.attention_bias || config.qkv_bias),
          .heads = heads,
          .rotary = &rotary,
          .attention_dropout = config.attention_dropout,
          .attention_out = linear(attention + "o_proj", queries, width, config.attention_bias),
          .mlp_norm = norm(block + "post_attention_layernorm"),
          .up = fused(mlp + "gate_up_proj", {{mlp + "gate_proj", inner}, {mlp + "up_proj", inner}},
                      config.mlp_bias),
          .activation = ops::ActivationKind::SwiGlu,
          .down = linear(mlp + "down_proj", inner, width, config.mlp_bias)});
    }
    nn::Linear::Spec classifier = linear("lm_head", width, vocab_size, false);
    classifier.tied = tied;
    add_unit<nn::LanguageHead>(norm("model.norm"), classifier);
  }
};

class Llama : public LanguageModel {
 public:
  void declare(config::Section model) final {
    declare_vocabulary(model);
    declare_size(model, "hidden_size", config_.hidden_size, "Width of the residual stream");
    declare_size(model, "intermediate_size", config_.intermediate_size,
                 "Width of the feed-forward network");
    model.add("num_hidden_layers", config_.num_hidden_layers, "Blocks").at_least(1).at_most(1024);
    model.add("num_attention_heads", config_.num_attention_heads, "Query heads")
        .at_least(1)
        .at_most(1024);
    declare_size(model, "num_key_value_heads", config_.num_key_value_heads,
                 "Key and value heads; null is one for each query head");
    model
        .add("head_dim", config_.head_dim,
             "Width of a head; null is hidden_size / num_attention_heads")
        .at_least(2)
        .at_most(1024);
    model.add("max_position_embeddings", config_.max_position_embeddings, "The longest sequence")
        .at_least(1)
        .at_most(1 << 24);
    model.add("rms_norm_eps", config_.rms_norm_eps, "Added to the mean square").above(0);
    config_.rope.declare(model);
    model.add("attention_dropout", config_.attention_dropout, "Dropout on the attention weights")
        .at_least(0)
        .below(1);
    model.add("initializer_range", config_.initializer_range, "Deviation of fresh weights")
        .at_least(0);
    declare_biases(model);
    model.add("tie_word_embeddings", config_.tie_word_embeddings,
              "The head uses the embedding's weight");
    model
        .add("pad_token_id", config_.pad_token_id,
             "A token whose embedding does not learn from the input; -1 is the last")
        .at_least(-1);
  }

  void translate(config::Node& pretrained) const override {
    RopeConfig::translate(pretrained);
    require_setting(pretrained, "hidden_act", "silu");
    require_setting(pretrained, "partial_rotary_factor", 1.0);
    if (!pretrained.find("vocab_size")) pretrained.set("vocab_size", 32000);
  }

  bool is_adjustable(const std::string& key) const override {
    return key.starts_with("rope_") || key == "max_position_embeddings" ||
           key == "attention_dropout" || key == "initializer_range" || key == "pad_token_id";
  }

  std::unique_ptr<nn::Model> build() const override {
    const ops::Heads heads = config_.heads();
    if (heads.query % heads.key_value != 0) {
      reject(
          "model.num_key_value_heads: {} does not divide model.num_attention_heads ({}); change "
          "either",
          heads.key_value, heads.query);
    }
    if (heads.width == 0 || heads.width % 2 != 0) {
      reject("model.head_dim: RoPE turns pairs of features, and a head has {}; make it even",
             heads.width);
    }
    if (config_.pad_token_id.value_or(0) >= vocab_size()) {
      reject("model.pad_token_id: {} is beyond the vocabulary of {}; choose a token within it",
             *config_.pad_token_id, vocab_size());
    }
    return std::make_unique<Model>(config_, vocab_size());
  }

  std::optional<std::string> parameter_name(const std::string& stored) const override {
    if (stored.ends_with("rotary_emb.inv_freq")) return std::nullopt;
    if (stored == "lm_head.weight")
      return config_.tie_word_embeddings ? std::nullopt : std::optional(stored);
    return stored.starts_with("model.") ? stored : "model." + stored;
  }

 protected:
  virtual void declare_biases(config::Section model) {
    model.add("attention_bias", config_.attention_bias, "Attention's linear layers have biases");
    model.add("mlp_bias", config_.mlp_bias, "The feed-forward network has biases");
  }
  virtual std::string architecture() const { return "LlamaForCausalLM"; }

  Config config_;

 private:
  ContextLimit context_limit() const override {
    return {"max_position_embeddings", config_.max_position_embeddings};
  }

  std::unique_ptr<nn::Model> respell(config::Node& config) const override {
    config.set("architectures", config::Node::list({architecture()}));
    config.set("num_key_value_heads", config_.heads().key_value);
    config.set("head_dim", config_.heads().width);
    config_.rope.respell(config);
    return build();
  }
};

class Qwen2 final : public Llama {
 public:
  Qwen2() { config_.qkv_bias = true; }

  void translate(config::Node& pretrained) const override {
    require_setting(pretrained, "use_sliding_window", false);
    if (const config::Node* layers = pretrained.find("layer_types")) {
      for (size_t layer = 0; layer < layers->items().size(); ++layer)
        require_setting(pretrained, fmt::format("layer_types.{}", layer), "full_attention");
    }
    for (const auto& [key, value] : {std::pair{"vocab_size", 151936},
                                     {"intermediate_size", 22016},
                                     {"num_key_value_heads", 32},
                                     {"max_position_embeddings", 32768}}) {
      if (!pretrained.find(key)) pretrained.set(key, value);
    }
    Llama::translate(pretrained);
  }

 private:
  void declare_biases(config::Section /*model*/) override {}
  std::string architecture() const override { return "Qwen2ForCausalLM"; }
};

}  // namespace

std::unique_ptr<engine::Recipe> make_llama() { return std::make_unique<Llama>(); }
std::unique_ptr<engine::Recipe> make_qwen2() { return std::make_unique<Qwen2>(); }

}  // namespace trainer::recipes
