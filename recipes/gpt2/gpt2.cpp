#include "recipes/gpt2/gpt2.h"

#include "framework/nn/decoder.h"
#include "recipes/language_model/language_model.h"

namespace trainer::recipes {
namespace {

enum class Gelu : uint8_t { New, PytorchTanh, Exact };

/// Transformers also reads other families' names for the sizes, and prefers them.
constexpr std::pair<const char*, const char*> kAliases[] = {
    {"hidden_size", "n_embd"},
    {"num_hidden_layers", "n_layer"},
    {"num_attention_heads", "n_head"},
    {"max_position_embeddings", "n_positions"}};

struct Config {
  int64_t n_embd = 768;
  int64_t n_layer = 12;
  int64_t n_head = 12;
  int64_t n_positions = 1024;
  std::optional<int64_t> n_inner;
  Gelu activation_function = Gelu::New;
  double layer_norm_epsilon = 1e-5;
  double embd_pdrop = 0.1;
  double attn_pdrop = 0.1;
  double resid_pdrop = 0.1;
  double initializer_range = 0.02;
  bool tie_word_embeddings = true;
  bool bias = true;
};

class Model final : public nn::Model {
 public:
  Model(const Config& config, int64_t vocab_size) {
    const int64_t width = config.n_embd;
    const int64_t inner = config.n_inner.value_or(4 * width);
    const InitRule init = InitRule::normal(config.initializer_range);
    // Each block adds twice to the residual stream, whose variance should not grow with depth.
    const InitRule residual_init =
        InitRule::normal(config.initializer_range / std::sqrt(2 * config.n_layer));
    const auto norm = [&](std::string name) {
      return nn::Norm::Spec{std::move(name), ops::NormKind::Layer, width, config.layer_norm_epsilon,
                            config.bias};
    };
    const auto conv1d = [&](std::string name, int64_t in, int64_t out, InitRule rule,
                            nn::Sections sections = {}) {
      return nn::Linear::Spec{.name = std::move(name),
                              .in_features = in,
                              .out_features = out,
                              .sections = std::move(sections),
                              .bias = config.bias,
                              .input_major = true,
                              .init = rule};
    };

    const nn::NamedTensor tokens{"transformer.wte.weight", {vocab_size, width}, init};
    nn::Parameter* tied = config.tie_word_embeddings ? &add_parameter({tokens}) : nullptr;
    const nn::NamedTensor positions{"transformer.wpe.weight", {config.n_positions, width}, init};
    add_unit<nn::TokenStem>(nn::TokenStem::Spec{tokens, tied, positions, config.embd_pdrop});
    for (int64_t layer = 0; layer < config.n_layer; ++layer) {
      const std::string block = fmt::format("transformer.h.{}.", layer);
      add_unit<nn::DecoderBlock>(nn::DecoderBlock::Spec{
          .attention_norm = norm(block + "ln_1"),
          .qkv = conv1d(block + "attn.c_attn", width, 3 * width, init, {width, width, width}),
          .heads = {config.n_head, config.n_head, width / config.n_head},
          .attention_dropout = config.attn_pdrop,
          .attention_out = conv1d(block + "attn.c_proj", width, width, residual_init),
          .mlp_norm = norm(block + "ln_2"),
          .up = conv1d(block + "mlp.c_fc", width, inner, init),
          .activation = config.activation_function == Gelu::Exact ? ops::ActivationKind::GeluErf
                                                                  : ops::ActivationKind::GeluTanh,
          .down = conv1d(block + "mlp.c_proj", inner, width, residual_init),
          .residual_dropout = config.resid_pdrop});
    }
    add_unit<nn::LanguageHead>(norm("transformer.ln_f"),
                               nn::Linear::Spec{.name = "lm_head",
                                                .in_features = width,
                                                .out_features = vocab_size,
                                                .init = init,
                                                .tied = tied});
  }
};

class Gpt2 final : public LanguageModel {
 public:
  void declare(config::Section model) override {
    declare_vocabulary(model);
    declare_size(model, "n_embd", config_.n_embd, "Width of the residual stream");
    model.add("n_layer", config_.n_layer, "Blocks").at_least(1).at_most(1024);
    declare_size(model, "n_head", config_.n_head, "Attention heads");
    declare_size(model, "n_positions", config_.n_positions, "The longest sequence");
    declare_size(model, "n_inner", config_.n_inner,
                 "Width of the feed-forward network; null is 4 x n_embd");
    model.choice("activation_function", config_.activation_function,
                 {"gelu_new", "gelu_pytorch_tanh", "gelu"},
                 "The first two are the tanh approximation");
    model.add("layer_norm_epsilon", config_.layer_norm_epsilon, "Added to the variance").above(0);
    model.add("embd_pdrop", config_.embd_pdrop, "Dropout on the embeddings").at_least(0).below(1);
    model.add("attn_pdrop", config_.attn_pdrop, "Dropout on the attention weights")
        .at_least(0)
        .below(1);
    model.add("resid_pdrop", config_.resid_pdrop, "Dropout on both residual branches")
        .at_least(0)
        .below(1);
    model
        .add("initializer_range", config_.initializer_range,
             "The standard deviation of the initial weights")
        .at_least(0);
    model.add("tie_word_embeddings", config_.tie_word_embeddings,
              "The head uses the embedding's weight");
    model.add("bias", config_.bias, "Linear layers and norms have biases");
  }

  void translate_family(config::Node& pretrained) const override {
    require_setting(pretrained, "scale_attn_weights", true);
    require_setting(pretrained, "scale_attn_by_inverse_layer_idx", false);
    require_setting(pretrained, "add_cross_attention", false);
    for (const auto& [alias, key] : kAliases) {
      if (const config::Node* value = pretrained.find(alias)) pretrained.set(key, *value);
    }
    assume(pretrained, {{"vocab_size", 50257}});
  }

  bool is_adjustable(const std::string& key) const override {
    return key.ends_with("_pdrop") || key == "initializer_range";
  }

  std::unique_ptr<nn::Model> build() const override {
    if (config_.n_embd % config_.n_head != 0) {
      reject("model.n_head: {} heads do not divide model.n_embd ({}); change either",
             config_.n_head, config_.n_embd);
    }
    return std::make_unique<Model>(config_, vocab_size());
  }

  std::optional<std::string> parameter_name(const std::string& stored) const override {
    // Old files carry each block's causal mask, and the original has no "transformer." prefix.
    if (stored.ends_with(".attn.bias") || stored.ends_with(".attn.masked_bias"))
      return std::nullopt;
    if (stored.starts_with("lm_head.")) return stored;
    return stored.starts_with("transformer.") ? stored : "transformer." + stored;
  }

 private:
  ContextLimit context_limit() const override { return {"n_positions", config_.n_positions}; }

  std::unique_ptr<nn::Model> respell(config::Node& config) const override {
    config.set("architectures", config::Node::list({"GPT2LMHeadModel"}));
    config.erase("bias");  // Transformers' GPT-2 always has them
    Config with_biases = config_;
    with_biases.bias = true;
    return std::make_unique<Model>(with_biases, vocab_size());
  }

  Config config_;
};

}  // namespace

std::unique_ptr<Recipe> make_gpt2() { return std::make_unique<Gpt2>(); }

}  // namespace trainer::recipes
