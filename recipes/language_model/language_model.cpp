#include "recipes/language_model/language_model.h"

#include "recipes/language_model/text_task.h"

namespace trainer::recipes {

LanguageModel::LanguageModel()
    : task_(std::make_unique<TextTask>(vocab_size_, [this] {
        ContextLimit limit = context_limit();
        limit.can_grow = is_adjustable(limit.key);
        return limit;
      })) {}

LanguageModel::~LanguageModel() = default;

Task& LanguageModel::task() { return *task_; }

void LanguageModel::declare_vocabulary(config::Section model) {
  model
      .add("vocab_size", vocab_size_,
           "Rows of the embedding; null takes the tokenizer's size, and more than a pretrained "
           "model's adds rows")
      .at_least(1)
      .at_most(1 << 24);
}

void LanguageModel::require_setting(const config::Node& pretrained, const std::string& key,
                                    const config::Node& implemented) {
  const config::Node* value = pretrained.find(key);
  if (!value || *value == implemented) return;
  reject("{}: {} is {}, which is not implemented; only models with {} can be loaded",
         value->origin(), key, value->text(), implemented.text());
}

void LanguageModel::translate(config::Node& pretrained) const {
  require_setting(pretrained, "is_causal", true);
  if (const config::Node* method = pretrained.find("quantization_config");
      method && !method->is_null()) {
    reject(
        "{}: quantization_config is set, and quantized weights are not implemented; use the "
        "model's fp32, fp16 or bf16 edition",
        method->origin());
  }
  translate_family(pretrained);
}

void LanguageModel::assume(config::Node& pretrained, const config::Node::Map& defaults) {
  for (const auto& [key, value] : defaults) {
    if (!pretrained.find(key)) pretrained.set(key, value);
  }
}

Exported LanguageModel::to_transformers(config::Node config, bool is_pretrained) const {
  Exported exported{std::move(config)};
  if (!is_pretrained) {
    // Left out, these would be the ids of the family's first tokenizer.
    exported.config.set("bos_token_id", {});
    exported.config.set("eos_token_id", {});
  }
  task_->add_files(exported);
  exported.model = respell(exported.config);
  return exported;
}

}  // namespace trainer::recipes
