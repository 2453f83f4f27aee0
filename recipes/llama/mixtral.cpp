#include "recipes/llama/experts.h"
#include "recipes/llama/llama.h"

namespace trainer::recipes {
namespace {

/// Mistral with a mixture of experts in every layer.
class Mixtral final : public Llama {
 public:
  Mixtral() {
    config_.rms_norm_eps = 1e-5;
    config_.rope.theta = 1e6;
  }

 private:
  void declare_family(config::Section model) override {
    declare_window(model, window_);
    experts_.declare(model);
    model.add("router_jitter_noise", jitter_, "Noise on the experts' input; only 0 is implemented");
  }

  void translate_family(config::Node& pretrained) const override {
    experts_.translate(pretrained);
    assume(pretrained, {{"intermediate_size", 14336},
                        {"num_key_value_heads", 8},
                        {"max_position_embeddings", 131072}});
    Llama::translate_family(pretrained);
  }

  /// Transformers 5 calls the layer `mlp` in memory, and so in some of the files that it writes.
  std::optional<std::string> parameter_name(const std::string& stored) const override {
    constexpr std::string_view kInMemory = ".mlp.";
    std::string name = stored;
    if (const size_t at = name.find(kInMemory); at != std::string::npos)
      name.replace(at, kInMemory.size(), ".block_sparse_moe.");
    return Llama::parameter_name(name);
  }

  LlamaLayer layer(int64_t /*index*/) const override {
    if (jitter_ != 0) {
      reject(
          "model.router_jitter_noise is {}, which is not implemented; add "
          "model.router_jitter_noise=0 to do without this noise in training",
          jitter_);
    }
    nn::Moe::Spec moe = experts_.spec("block_sparse_moe", config_.intermediate_size);
    moe.gate = "w1";
    moe.up = "w3";
    moe.down = "w2";
    return {.window = window_.value_or(0), .rope = &config_.rope, .moe = moe};
  }

  std::string architecture() const override { return "MixtralForCausalLM"; }

  std::optional<int64_t> window_;
  ExpertsConfig experts_{"num_local_experts", 8, 2, 0.001, true};
  double jitter_ = 0;
};

}  // namespace

std::unique_ptr<Recipe> make_mixtral() { return std::make_unique<Mixtral>(); }

}  // namespace trainer::recipes
