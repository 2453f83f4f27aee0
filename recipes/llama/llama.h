#pragma once

#include "recipes/language_model/language_model.h"
#include "recipes/llama/model.h"

namespace trainer::recipes {

/// Llama 2 and 3 and SmolLM2, and the base of the families that differ from them in a few settings.
class Llama : public LanguageModel {
 public:
  void declare(config::Section model) final;
  bool is_adjustable(const std::string& key) const override;
  std::unique_ptr<nn::Model> build() const override;
  std::optional<std::string> parameter_name(const std::string& stored) const final;

 protected:
  /// The keys that not every family has.
  virtual void declare_family(config::Section model);
  void translate_family(config::Node& pretrained) const override;
  std::unique_ptr<nn::Model> respell(config::Node& config) const override;
  virtual std::string architecture() const { return "LlamaForCausalLM"; }
  /// As build_llama takes them.
  virtual std::vector<int64_t> windows() const { return every_layer(0); }

  /// Of a layer that has any. Their name is within the block's.
  virtual std::optional<nn::Moe::Spec> experts(int64_t /*layer*/) const { return std::nullopt; }

  /// Rejects sizes that do not fit together.
  void check() const;
  void declare_attention_bias(config::Section model);
  std::vector<int64_t> every_layer(int64_t window) const;

  LlamaConfig config_;

 private:
  ContextLimit context_limit() const final {
    return {"max_position_embeddings", config_.max_position_embeddings};
  }
};

std::unique_ptr<Recipe> make_llama();
std::unique_ptr<Recipe> make_mistral();
std::unique_ptr<Recipe> make_qwen2();
std::unique_ptr<Recipe> make_qwen3();
std::unique_ptr<Recipe> make_qwen3_moe();

}  // namespace trainer::recipes
