#include <algorithm>

#include "recipes/llama/experts.h"
#include "recipes/llama/llama.h"

namespace trainer::recipes {
namespace {

/// Qwen3 with a mixture of experts in some or all of its layers.
class Qwen3Moe final : public Llama {
 public:
  Qwen3Moe() { config_.qk_norm = LlamaConfig::QkNorm::EachHead; }

 private:
  void declare_family(config::Section model) override {
    declare_attention_bias(model);
    model.add("use_sliding_window", use_window_, "All layers have a sliding window");
    model.add("sliding_window", window_, "The tokens that each one then sees, itself included")
        .at_least(1);
    experts_.declare(model);
    declare_size(model, "moe_intermediate_size", expert_width_, "Width of each expert");
    experts_.declare_renormalization(model);
    model.add("decoder_sparse_step", sparse_step_, "Every this many layers, one has experts")
        .at_least(1);
    model.add("mlp_only_layers", dense_layers_, "Layers, from 0, that have no experts");
  }

  void translate_family(config::Node& pretrained) const override {
    experts_.translate(pretrained);
    assume(pretrained, {{"vocab_size", 151936},
                        {"hidden_size", 2048},
                        {"intermediate_size", 6144},
                        {"num_hidden_layers", 24},
                        {"num_key_value_heads", 4},
                        {"max_position_embeddings", 32768}});
    Llama::translate_family(pretrained);
  }

  std::string architecture() const override { return "Qwen3MoeForCausalLM"; }
  LlamaLayer layer(int64_t index) const override {
    LlamaLayer own{.window = use_window_ ? window_.value_or(0) : 0, .rope = &config_.rope};
    if ((index + 1) % sparse_step_ == 0 && std::ranges::count(dense_layers_, index) == 0)
      own.moe = experts_.spec("mlp", expert_width_);
    return own;
  }

  bool use_window_ = false;
  std::optional<int64_t> window_ = 4096;
  ExpertsConfig experts_{"num_experts", 128, 8};
  int64_t expert_width_ = 768;
  int64_t sparse_step_ = 1;
  std::vector<int64_t> dense_layers_;
};

}  // namespace

std::unique_ptr<Recipe> make_qwen3_moe() { return std::make_unique<Qwen3Moe>(); }

}  // namespace trainer::recipes
