#include "recipes/llama/llama.h"

namespace trainer::recipes {
namespace {

/// A Llama with no biases, whose layers may all have a sliding window.
class Mistral final : public Llama {
  void declare_family(config::Section model) override { declare_window(model, window_); }

  void translate_family(config::Node& pretrained) const override {
    require_setting(pretrained, "layer_types", {});  // with it, Transformers builds a Ministral
    assume(pretrained, {{"intermediate_size", 14336},
                        {"num_key_value_heads", 8},
                        {"max_position_embeddings", 131072},
                        {"sliding_window", 4096}});
    Llama::translate_family(pretrained);
  }

  std::string architecture() const override { return "MistralForCausalLM"; }
  LlamaLayer layer(int64_t /*index*/) const override {
    return {.window = window_.value_or(0), .rope = &config_.rope};
  }

  std::optional<int64_t> window_;
};

}  // namespace

std::unique_ptr<Recipe> make_mistral() { return std::make_unique<Mistral>(); }

}  // namespace trainer::recipes
