#include "recipes/llama/experts.h"
#include "recipes/llama/local_global.h"

namespace trainer::recipes {
namespace {

/// What all OLMos have: one norm over all heads of the queries, and one over the keys'.
template <class Base>
class Olmo : public Base {
 protected:
  template <class... Args>
  explicit Olmo(bool norms_follow, Args... args) : Base(args...) {
    LlamaConfig& config = this->config_;
    config.rms_norm_eps = 1e-5;
    config.qk_norm = LlamaConfig::QkNorm::AllHeads;
    config.pre_norms = !norms_follow;
    config.post_norms = norms_follow;
  }

  void translate_family(config::Node& pretrained) const override {
    Base::assume(pretrained, {{"vocab_size", 50304}, {"pad_token_id", 1}});
    Base::translate_family(pretrained);
  }
};

/// Its norms follow attention and the feed-forward network, and none precedes them.
class Olmo2 final : public Olmo<Llama> {
 public:
  Olmo2() : Olmo(true) {}

 private:
  void declare_family(config::Section model) override { declare_attention_bias(model); }
  std::string architecture() const override { return "Olmo2ForCausalLM"; }
};

/// OLMo 2 with a sliding window in three layers of four.
class Olmo3 final : public Olmo<LocalGlobal> {
 public:
  Olmo3() : Olmo(true, 4, 5e5, 5e5) {}

 private:
  std::string architecture() const override { return "Olmo3ForCausalLM"; }
};

/// A mixture of experts in every layer, with its norms where Llama has them.
class Olmoe final : public Olmo<Llama> {
 public:
  Olmoe() : Olmo(false) {}

 private:
  void declare_family(config::Section model) override {
    declare_attention_bias(model);
    model
        .add("clip_qkv", config_.clip_qkv, "The largest magnitude of a query, key or value feature")
        .above(0);
    experts_.declare(model);
    experts_.declare_renormalization(model);
  }

  void translate_family(config::Node& pretrained) const override {
    experts_.translate(pretrained);
    require_setting(pretrained, "sliding_window", {});
    assume(pretrained, {{"hidden_size", 2048},
                        {"intermediate_size", 2048},
                        {"num_hidden_layers", 16},
                        {"num_attention_heads", 16},
                        {"max_position_embeddings", 4096}});
    Olmo::translate_family(pretrained);
  }

  LlamaLayer layer(int64_t /*index*/) const override {
    return {.rope = &config_.rope, .moe = experts_.spec("mlp", config_.intermediate_size)};
  }
  std::string architecture() const override { return "OlmoeForCausalLM"; }

  ExpertsConfig experts_{"num_experts", 64, 8, 0.01};
};

}  // namespace

std::unique_ptr<Recipe> make_olmo2() { return std::make_unique<Olmo2>(); }
std::unique_ptr<Recipe> make_olmo3() { return std::make_unique<Olmo3>(); }
std::unique_ptr<Recipe> make_olmoe() { return std::make_unique<Olmoe>(); }

}  // namespace trainer::recipes
