#include "recipes/llama/llama.h"

#include "recipes/llama/rope_spelling.h"

namespace trainer::recipes {

void Llama::declare(config::Section model) {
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
  model
      .add("initializer_range", config_.initializer_range,
           "The standard deviation of the initial weights")
      .at_least(0);
  declare_family(model);
  model.add("tie_word_embeddings", config_.tie_word_embeddings,
            "The head uses the embedding's weight");
  model
      .add("pad_token_id", config_.pad_token_id,
           "A token whose embedding does not learn from the input; -1 is the last")
      .at_least(-1);
}

void Llama::translate_family(config::Node& pretrained) const {
  assume(pretrained, {{"vocab_size", 32000}, {"max_position_embeddings", 2048}});
  // The last token must stay the padding when the vocabulary grows.
  if (const config::Node* pad = pretrained.find("pad_token_id"); pad && *pad == config::Node(-1))
    pretrained.set("pad_token_id", pretrained.find("vocab_size")->integer() - 1);
  translate_rope(pretrained);
  require_setting(pretrained, "hidden_act", "silu");
  if (!has_partial_rope()) require_setting(pretrained, "partial_rotary_factor", 1.0);
}

bool Llama::is_adjustable(const std::string& key) const {
  return key.starts_with("rope_") || key == "max_position_embeddings" ||
         key == "attention_dropout" || key == "initializer_range" || key == "pad_token_id" ||
         key == "resid_pdrop" || key.starts_with("router_");
}

// A factor belongs to its type of scaling: another type would silently take it, or take 1.
void Llama::complete_overrides(const config::Node& inherited, config::Node& overrides) const {
  const config::Node* type = overrides.find("rope_scaling.rope_type");
  const config::Node* before = inherited.find("rope_scaling.rope_type");
  if (!type || (before && before->text() == type->text()) || overrides.find("rope_scaling.factor"))
    return;
  const std::string name = type->text();
  if (name == "default") overrides.set("rope_scaling.factor", 1.0);
  if (name != "linear" && name != "llama3" && name != "yarn") return;
  reject(
      "model.rope_scaling.rope_type={} needs the factor by which it stretches the context; add it, "
      "as in model.rope_scaling.factor=4",
      name);
}

void Llama::check() const {
  const ops::Heads heads = config_.heads();
  if (heads.query % heads.key_value != 0) {
    reject(
        "model.num_key_value_heads: {} does not divide model.num_attention_heads ({}); change "
        "either",
        heads.key_value, heads.query);
  }
  if (heads.width == 0 || heads.width % 2 != 0) {
    reject("model.head_dim: RoPE rotates pairs of features, and a head has {}; make it even",
           heads.width);
  }
  if (config_.pad_token_id.value_or(0) >= vocab_size()) {
    reject("model.pad_token_id: {} is beyond the vocabulary of {}; choose a token within it",
           *config_.pad_token_id, vocab_size());
  }
}

std::unique_ptr<nn::Model> Llama::build() const {
  check();
  std::vector<LlamaLayer> layers;
  layers.reserve(config_.num_hidden_layers);
  for (int64_t index = 0; index < config_.num_hidden_layers; ++index)
    layers.push_back(layer(index));
  return build_llama(config_, vocab_size(), layers);
}

Llama::ContextLimit Llama::context_limit() const {
  const bool switches = config_.rope.type == RopeConfig::Type::LongRope;
  return {.key = "max_position_embeddings",
          .tokens = config_.max_position_embeddings,
          .short_tokens = switches ? config_.rope.original_positions : 0};
}

std::optional<std::string> Llama::parameter_name(const std::string& stored) const {
  if (stored.ends_with("rotary_emb.inv_freq")) return std::nullopt;
  if (stored.starts_with("lm_head.")) return stored;
  return stored.starts_with("model.") ? stored : "model." + stored;
}

std::unique_ptr<nn::Model> Llama::respell(config::Node& config) const {
  config.set("architectures", config::Node::list({architecture()}));
  config.set("num_key_value_heads", config_.heads().key_value);
  config.set("head_dim", config_.heads().width);
  respell_rope(config_.rope, config);
  return build();
}

void Llama::declare_family(config::Section model) {
  declare_attention_bias(model);
  model.add("mlp_bias", config_.mlp_bias, "The feed-forward network has biases");
}

void Llama::declare_attention_bias(config::Section model) {
  model.add("attention_bias", config_.attention_bias, "Attention's linear layers have biases");
}

void Llama::declare_window(config::Section model, std::optional<int64_t>& window) {
  model
      .add("sliding_window", window,
           "The tokens that each one sees, itself included; null is all before it")
      .at_least(1);
}

std::unique_ptr<Recipe> make_llama() { return std::make_unique<Llama>(); }

}  // namespace trainer::recipes
