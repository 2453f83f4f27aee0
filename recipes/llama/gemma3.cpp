#include "recipes/llama/local_global.h"

namespace trainer::recipes {
namespace {

using config::Node;

class Gemma3 : public LocalGlobal {
 public:
  Gemma3() : LocalGlobal(6, 1e6, 1e4) {
    config_.query_pre_attn_scalar = 256;
    config_.tie_word_embeddings = true;
    config_.qk_norm = LlamaConfig::QkNorm::EachHead;
    config_.activation = ops::ActivationKind::GeGlu;
    config_.post_norms = config_.zero_centered_norms = config_.scales_embeddings = true;
  }

 protected:
  void declare_family(config::Section model) override {
    LocalGlobal::declare_family(model);
    declare_size(model, "query_pre_attn_scalar", config_.query_pre_attn_scalar,
                 "Attention scores are divided by its square root; null is head_dim");
  }

  void translate_family(Node& pretrained) const override {
    require_setting(pretrained, "hidden_activation", "gelu_pytorch_tanh");
    require_setting(pretrained, "final_logit_softcapping", {});
    require_setting(pretrained, "attn_logit_softcapping", {});
    if (const Node* both = pretrained.find("use_bidirectional_attention"); both && !both->is_null())
      require_setting(pretrained, "use_bidirectional_attention", false);
    pretrained.erase("hidden_act");  // Transformers does not read it in this family
    assume(pretrained, {{"vocab_size", 262208},
                        {"hidden_size", 2304},
                        {"intermediate_size", 9216},
                        {"num_hidden_layers", 26},
                        {"num_attention_heads", 8},
                        {"num_key_value_heads", 4},
                        {"head_dim", 256},
                        {"max_position_embeddings", 131072},
                        {"pad_token_id", 0}});
    LocalGlobal::translate_family(pretrained);
  }

  std::unique_ptr<nn::Model> respell(Node& config) const override {
    config.set("query_pre_attn_scalar",
               config_.query_pre_attn_scalar.value_or(config_.heads().width));
    return LocalGlobal::respell(config);
  }

  std::string architecture() const override { return "Gemma3ForCausalLM"; }
};

/// The text model of a multimodal Gemma 3. It is exported as a model of its own.
class MultimodalGemma3 final : public Gemma3 {
  static Node text_config_of(const Node& config) {
    const Node* text = config.find("text_config");
    return text && text->is_map() ? *text : Node::map();
  }

  void translate_family(Node& pretrained) const override {
    Node text = text_config_of(pretrained);
    if (const Node* tied = pretrained.find("tie_word_embeddings"); tied && !tied->is_null())
      text.set("tie_word_embeddings", *tied);
    pretrained = std::move(text);
    require_setting(pretrained, "is_causal", true);
    Gemma3::translate_family(pretrained);
  }

  std::optional<std::string> parameter_name(const std::string& stored) const override {
    std::string_view name = stored;
    for (const std::string_view prefix : {"model.", "language_model."}) {
      if (name.starts_with(prefix)) name.remove_prefix(prefix.size());
    }
    if (name.starts_with("vision_tower.") || name.starts_with("multi_modal_projector."))
      return std::nullopt;
    return Gemma3::parameter_name(std::string(name));
  }

  std::string prefix_in_base_model() const override { return "model.language_model."; }

  std::unique_ptr<nn::Model> respell(Node& config) const override {
    assume(config, text_config_of(config).entries());
    for (const char* key : {"text_config", "vision_config", "mm_tokens_per_image",
                            "boi_token_index", "eoi_token_index", "image_token_index"})
      config.erase(key);
    config.set("model_type", "gemma3_text");
    return Gemma3::respell(config);
  }
};

}  // namespace

std::unique_ptr<Recipe> make_gemma3() { return std::make_unique<MultimodalGemma3>(); }
std::unique_ptr<Recipe> make_gemma3_text() { return std::make_unique<Gemma3>(); }

}  // namespace trainer::recipes
