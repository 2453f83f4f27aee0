#pragma once

#include "recipes/language_model/language_model.h"
#include "recipes/llama/model.h"

namespace trainer::recipes {

/// Llama 2 and 3 and SmolLM2, and the base of the families that differ from them in a few settings.
class Llama : public LanguageModel {
 public:
  void declare(config::Section model) final;
  bool is_adjustable(const std::string& key) const override;
  void complete_overrides(const config::Node& inherited, config::Node& overrides) const override;
  std::unique_ptr<nn::Model> build() const override;
  std::optional<std::string> parameter_name(const std::string& stored) const override;

 protected:
  /// The keys that not every family has.
  virtual void declare_family(config::Section model);
  void translate_family(config::Node& pretrained) const override;
  std::unique_ptr<nn::Model> respell(config::Node& config) const override;
  virtual std::string architecture() const { return "LlamaForCausalLM"; }
  /// It may reject the family's keys.
  virtual LlamaLayer layer(int64_t /*index*/) const { return {.rope = &config_.rope}; }
  virtual bool has_partial_rope() const { return false; }

  /// Rejects sizes that do not fit together.
  void check() const;
  void declare_attention_bias(config::Section model);
  static void declare_window(config::Section model, std::optional<int64_t>& window);

  LlamaConfig config_;

 private:
  ContextLimit context_limit() const final;
};

std::unique_ptr<Recipe> make_gemma3();
std::unique_ptr<Recipe> make_gemma3_text();
std::unique_ptr<Recipe> make_llama();
std::unique_ptr<Recipe> make_mistral();
std::unique_ptr<Recipe> make_mixtral();
std::unique_ptr<Recipe> make_olmo2();
std::unique_ptr<Recipe> make_olmo3();
std::unique_ptr<Recipe> make_olmoe();
std::unique_ptr<Recipe> make_phi3();
std::unique_ptr<Recipe> make_qwen2();
std::unique_ptr<Recipe> make_qwen3();
std::unique_ptr<Recipe> make_qwen3_moe();
std::unique_ptr<Recipe> make_smollm3();

}  // namespace trainer::recipes
