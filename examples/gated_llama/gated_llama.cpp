// Llama with a learned gate on the output of each MLP. It starts from any pretrained Llama:
//
//   gated_llama conf=finetune model.recipe=gated_llama model.pretrained=MODEL data.path=FILE

#include <fstream>

#include <trainer.h>

namespace {

using namespace trainer;
using recipes::LlamaConfig;

/// The layers' specs, under the names that Transformers gives Llama's.
struct Layers {
  nn::Norm::Spec norm(const std::string& name) const {
    return {.name = name,
            .kind = ops::NormKind::Rms,
            .width = config.hidden_size,
            .eps = config.rms_norm_eps};
  }

  nn::Linear::Spec linear(const std::string& name, int64_t in, int64_t out, bool bias) const {
    return {.name = name, .in_features = in, .out_features = out, .bias = bias, .init = init};
  }

  nn::Attention::Spec attention(const std::string& name, const nn::Rotary& rotary) const {
    const ops::Heads heads = config.heads();
    const int64_t queries = heads.query * heads.width;
    const int64_t keys = heads.key_value * heads.width;
    nn::Linear::Spec qkv = linear(name + ".qkv_proj", config.hidden_size, 0, config.attention_bias);
    qkv.fused = {{name + ".q_proj", queries}, {name + ".k_proj", keys}, {name + ".v_proj", keys}};
    return {.qkv = qkv,
            .heads = heads,
            .rotary = &rotary,
            .dropout = config.attention_dropout,
            .out = linear(name + ".o_proj", queries, config.hidden_size, config.attention_bias)};
  }

  nn::Mlp::Spec mlp(const std::string& name) const {
    const int64_t inner = config.intermediate_size;
    nn::Linear::Spec up = linear(name + ".gate_up_proj", config.hidden_size, 0, config.mlp_bias);
    up.fused = {{name + ".gate_proj", inner}, {name + ".up_proj", inner}};
    return {.up = up,
            .activation = ops::ActivationKind::SwiGlu,
            .down = linear(name + ".down_proj", inner, config.hidden_size, config.mlp_bias)};
  }

  /// Llama's files lack it, so it is optional. It starts at 0, which leaves the gate at 1.
  nn::Linear::Spec gate(const std::string& name) const {
    return {.name = name,
            .in_features = config.hidden_size,
            .out_features = 1,
            .init = InitRule::constant(0),
            .optional = true};
  }

  const LlamaConfig& config;
  InitRule init = InitRule::normal(config.initializer_range);
};

/// An op composed of primitives, whose backward pass follows from theirs: x * 2 sigmoid(logit).
Variable gated(ops::Context& context, const Variable& x, const Variable& logit) {
  return ops::multiply(context, x, ops::scale(context, ops::sigmoid(context, logit), 2));
}

class Block final : public nn::Unit {
 public:
  Block(const Layers& layers, const std::string& name, const nn::Rotary& rotary,
        double gate_loss_coef)
      : attention_norm_(add<nn::Norm>(layers.norm(name + ".input_layernorm"))),
        attention_(add<nn::Attention>(layers.attention(name + ".self_attn", rotary))),
        mlp_norm_(add<nn::Norm>(layers.norm(name + ".post_attention_layernorm"))),
        mlp_(add<nn::Mlp>(layers.mlp(name + ".mlp"))),
        gate_(add<nn::Linear>(layers.gate(name + ".mlp_gate"))),
        gate_loss_(add<nn::LossTerm>("gate_loss", gate_loss_coef)) {}

  Variable forward(ops::Context& context, const nn::Batch& batch, const Variable& x) override {
    const Variable h = ops::add(context, x, attention_(context, attention_norm_(context, x)), {});
    const Variable normalized = mlp_norm_(context, h);
    const Variable logit = gate_(context, normalized);
    gate_loss_(context, batch, ops::multiply(context, logit, logit));  // keeps the gate near 1
    return ops::add(context, h, gated(context, mlp_(context, normalized), logit), {});
  }

  int64_t stage_input_width() const override { return attention_.width(); }

 private:
  nn::Norm& attention_norm_;
  nn::Attention& attention_;
  nn::Norm& mlp_norm_;
  nn::Mlp& mlp_;
  nn::Linear& gate_;
  nn::LossTerm& gate_loss_;
};

class Model final : public nn::Model {
 public:
  Model(const LlamaConfig& config, int64_t vocab_size, double gate_loss_coef) {
    const Layers layers{config};
    const auto& rotary = add<nn::Rotary>(config.rope.frequencies(config.heads().width));
    const nn::NamedTensor tokens{
        "model.embed_tokens.weight", {vocab_size, config.hidden_size}, layers.init};
    nn::Parameter* tied = config.tie_word_embeddings ? &add_parameter({tokens}) : nullptr;

    add_unit<nn::TokenStem>(nn::TokenStem::Spec{.tokens = tokens, .tied = tied});
    for (int64_t layer = 0; layer < config.num_hidden_layers; ++layer)
      add_unit<Block>(layers, "model.layers." + std::to_string(layer), rotary, gate_loss_coef);
    nn::Linear::Spec head = layers.linear("lm_head", config.hidden_size, vocab_size, false);
    head.tied = tied;
    add_unit<nn::LanguageHead>(layers.norm("model.norm"), head);
  }
};

/// Appends each step's gate loss to a file in the run's folder.
class GateLog final : public telemetry::Callback {
 public:
  explicit GateLog(const std::filesystem::path& file) : file_(file, std::ios::app) {}

  void on_step_end(const telemetry::StepMetrics& metrics) override {
    for (const Score& term : metrics.loss_terms) {
      if (term.name == "gate_loss")
        file_ << metrics.step << ',' << term.value << '\n' << std::flush;
    }
  }

 private:
  std::ofstream file_;
};

class GatedLlama final : public recipes::LlamaVariant {
 public:
  Callbacks callbacks(const std::filesystem::path& run_dir) const override {
    return {std::make_shared<GateLog>(run_dir / "gates.csv")};
  }

 private:
  void declare_variant(config::Section model) override {
    model
        .add("gate_loss_coef", gate_loss_coef_,
             "The weight of the gates' squared logits in the loss")
        .at_least(0);
  }

  std::unique_ptr<nn::Model> build_variant(const LlamaConfig& config,
                                           int64_t vocab_size) const override {
    return std::make_unique<Model>(config, vocab_size, gate_loss_coef_);
  }

  double gate_loss_coef_ = 0.01;
};

}  // namespace

int main(int argc, char** argv) {
  auto all = trainer::recipes::shipped();
  all.push_back({"gated_llama", [] { return std::make_unique<GatedLlama>(); }});
  return trainer::cli::run(argc, argv, all);
}
