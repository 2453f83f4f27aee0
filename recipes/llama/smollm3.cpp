#include "recipes/llama/layer_types.h"
#include "recipes/llama/llama.h"

namespace trainer::recipes {
namespace {

/// A Llama in which some layers have no RoPE.
class SmolLm3 final : public Llama {
 public:
  SmolLm3() {
    config_.rope.theta = 2e6;
    config_.tie_word_embeddings = true;
  }

 private:
  void declare_family(config::Section model) override {
    Llama::declare_family(model);
    model.add("no_rope_layer_interval", interval_, "Every this many layers, one has no RoPE")
        .at_least(1);
    model
        .add("no_rope_layers", has_rope_,
             "In place of no_rope_layer_interval: for each layer, 1 if it has RoPE and 0 if not")
        .at_least(0)
        .at_most(1);
    model.add("use_sliding_window", use_window_, "The layers without RoPE have a sliding window");
    declare_window(model, window_);
    layer_types_.declare(model, "those layers");
  }

  void translate_family(config::Node& pretrained) const override {
    assume(pretrained, {{"vocab_size", 128256},
                        {"hidden_size", 2048},
                        {"num_hidden_layers", 36},
                        {"num_attention_heads", 16},
                        {"num_key_value_heads", 4},
                        {"max_position_embeddings", 32768},
                        {"pad_token_id", 128004}});
    Llama::translate_family(pretrained);
  }

  LlamaLayer layer(int64_t index) const override {
    const int64_t layers = config_.num_hidden_layers;
    if (!has_rope_.empty() && std::ssize(has_rope_) < layers) {
      reject(
          "model.no_rope_layers has {} entries, and model.num_hidden_layers is {}; give one for "
          "each layer",
          has_rope_.size(), layers);
    }
    const bool has_rope = has_rope_.empty() ? (index + 1) % interval_ != 0 : has_rope_[index] != 0;
    const int64_t window = use_window_ ? window_.value_or(0) : 0;
    return {.window = layer_types_.window_of(index, layers, window, !has_rope),
            .rope = has_rope ? &config_.rope : nullptr};
  }

  std::unique_ptr<nn::Model> respell(config::Node& config) const override {
    layer_types_.respell(config);
    if (has_rope_.empty()) config.erase("no_rope_layers");
    return Llama::respell(config);
  }

  std::string architecture() const override { return "SmolLM3ForCausalLM"; }

  int64_t interval_ = 4;
  std::vector<int64_t> has_rope_;
  bool use_window_ = false;
  std::optional<int64_t> window_;
  LayerTypes layer_types_;
};

}  // namespace

std::unique_ptr<Recipe> make_smollm3() { return std::make_unique<SmolLm3>(); }

}  // namespace trainer::recipes
