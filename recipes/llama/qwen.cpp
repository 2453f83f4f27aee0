#include "recipes/llama/layer_types.h"
#include "recipes/llama/llama.h"

namespace trainer::recipes {
namespace {

/// What both Qwens add to Llama: a sliding window on some layers.
class Qwen : public Llama {
 protected:
  void declare_family(config::Section model) override {
    model.add("use_sliding_window", use_window_, "Some layers have a sliding window");
    model
        .add("sliding_window", window_,
             "The tokens that each one sees in those layers, itself included")
        .at_least(1);
    model.add("max_window_layers", full_layers_, "The first of those layers");
    layer_types_.declare(model, "max_window_layers");
  }

  void translate_family(config::Node& pretrained) const override {
    assume(pretrained, {{"vocab_size", 151936},
                        {"intermediate_size", 22016},
                        {"num_key_value_heads", 32},
                        {"max_position_embeddings", 32768}});
    Llama::translate_family(pretrained);
  }

 private:
  LlamaLayer layer(int64_t index) const final {
    const int64_t window = use_window_ ? window_.value_or(0) : 0;
    return {.window = layer_types_.window_of(index, config_.num_hidden_layers, window,
                                             index >= full_layers_),
            .rope = &config_.rope};
  }

  std::unique_ptr<nn::Model> respell(config::Node& config) const final {
    layer_types_.respell(config);
    return Llama::respell(config);
  }

  bool use_window_ = false;
  std::optional<int64_t> window_ = 4096;
  int64_t full_layers_ = 28;
  LayerTypes layer_types_;
};

/// Its queries, keys and values have biases, and nothing else has.
class Qwen2 final : public Qwen {
 public:
  Qwen2() { config_.qkv_bias = true; }

 private:
  std::string architecture() const override { return "Qwen2ForCausalLM"; }
};

/// Each head of its queries and keys is normalised.
class Qwen3 final : public Qwen {
 public:
  Qwen3() { config_.qk_norm = LlamaConfig::QkNorm::EachHead; }

 private:
  void declare_family(config::Section model) override {
    declare_attention_bias(model);
    Qwen::declare_family(model);
  }

  void translate_family(config::Node& pretrained) const override {
    assume(pretrained, {{"head_dim", 128}});
    Qwen::translate_family(pretrained);
  }

  std::string architecture() const override { return "Qwen3ForCausalLM"; }
};

}  // namespace

std::unique_ptr<Recipe> make_qwen2() { return std::make_unique<Qwen2>(); }
std::unique_ptr<Recipe> make_qwen3() { return std::make_unique<Qwen3>(); }

}  // namespace trainer::recipes
