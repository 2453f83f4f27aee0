#include "recipes/llama/llama.h"

namespace trainer::recipes {
namespace {

using config::Node;

/// Phi-3 and Phi-4. Their files fuse q | k | v and gate | up, and RoPE may turn part of a head.
class Phi3 final : public Llama {
 public:
  Phi3() {
    config_.rms_norm_eps = 1e-5;
    config_.fused_tensors = true;
  }

 private:
  void declare_family(config::Section model) override {
    declare_window(model, window_);
    model
        .add("partial_rotary_factor", config_.rope.partial_rotary_factor,
             "The share of each head that RoPE rotates")
        .above(0)
        .at_most(1);
    model
        .add("resid_pdrop", config_.resid_pdrop,
             "Dropout on what each block adds to the residual stream")
        .at_least(0)
        .below(1);
  }

  void translate_family(Node& pretrained) const override {
    assume(pretrained, {{"vocab_size", 32064},
                        {"hidden_size", 3072},
                        {"intermediate_size", 8192},
                        {"max_position_embeddings", 4096},
                        {"original_max_position_embeddings", 4096},
                        {"pad_token_id", 32000}});
    // The first Phi-3 files call LongRoPE by these names.
    for (const char* key : {"rope_scaling.type", "rope_scaling.rope_type", "rope_parameters.type",
                            "rope_parameters.rope_type"}) {
      Node* type = pretrained.find(key);
      if (type && (type->text() == "su" || type->text() == "yarn")) *type = "longrope";
    }
    Llama::translate_family(pretrained);
  }

  bool has_partial_rope() const override { return true; }

  LlamaLayer layer(int64_t /*index*/) const override {
    if (config_.rope.type != RopeConfig::Type::Default &&
        config_.rope.type != RopeConfig::Type::LongRope) {
      reject(
          "model.rope_scaling.rope_type: Transformers' Phi-3 could not load this scaling; set it "
          "to "
          "default or longrope");
    }
    return {.window = window_.value_or(0), .rope = &config_.rope};
  }

  std::unique_ptr<nn::Model> respell(Node& config) const override {
    std::unique_ptr<nn::Model> model = Llama::respell(config);
    config.erase("auto_map");  // it names Python files that an export does not have
    const RopeConfig& rope = config_.rope;
    if (rope.type != RopeConfig::Type::LongRope) return model;
    // Transformers 4 takes only the type, under its old key, and the two lists.
    config.set("rope_scaling.type", "longrope");
    config.erase("rope_scaling.rope_type");
    config.erase("rope_scaling.original_max_position_embeddings");
    if (rope.factor == static_cast<double>(config_.max_position_embeddings) /
                           static_cast<double>(rope.original_positions))
      config.erase("rope_scaling.factor");
    return model;
  }

  std::string architecture() const override { return "Phi3ForCausalLM"; }

  std::optional<int64_t> window_;
};

}  // namespace

std::unique_ptr<Recipe> make_phi3() { return std::make_unique<Phi3>(); }

}  // namespace trainer::recipes
