#include "recipes/wav2vec2/wav2vec2.h"

#include "recipes/wav2vec2/ctc_task.h"
#include "recipes/wav2vec2/model.h"

namespace trainer::recipes {
namespace wav2vec2 {
namespace {

class Wav2Vec2 final : public Recipe {
 public:
  void declare(config::Section model) override { config_.declare(model); }

  Task& task() override { return *task_; }

  void translate(config::Node& pretrained) const override {
    check_implemented(pretrained);
    if (!pretrained.find("vocab_size")) pretrained.set("vocab_size", 32);
  }

  bool is_adjustable(const std::string& key) const override {
    // The last two change with the vocabulary.
    return key.ends_with("_dropout") || key.starts_with("mask_") || key == "layerdrop" ||
           key == "apply_spec_augment" || key == "ctc_loss_reduction" ||
           key == "initializer_range" || key == "vocab_size" || key == "pad_token_id";
  }

  std::unique_ptr<nn::Model> build() const override {
    return make_model(config_, {.has_new_head = task_->has_new_head()});
  }

  std::optional<std::string> parameter_name(const std::string& stored) const override {
    if (stored.starts_with("lm_head."))
      return task_->has_new_head() ? std::nullopt : std::optional(stored);
    for (const char* for_pretraining : {"quantizer.", "project_q.", "project_hid."}) {
      if (stored.starts_with(for_pretraining)) return std::nullopt;
    }
    std::string name = stored.starts_with("wav2vec2.") ? stored : "wav2vec2." + stored;
    if (name.ends_with(".weight_g")) return name.erase(name.rfind('.')).append(kLengthSuffix);
    if (name.ends_with(".weight_v")) return name.erase(name.rfind('.')).append(kDirectionSuffix);
    return name;
  }

  Exported to_transformers(config::Node config, bool /*is_pretrained*/) const override {
    config.set("architectures", config::Node::list({kArchitecture}));
    const bool masks = config_.mask_time_prob > 0 || config_.mask_feature_prob > 0;
    return {std::move(config), task_->files(), make_model(config_, {.has_mask_embedding = masks})};
  }

 private:
  Config config_;
  std::unique_ptr<CtcTask> task_ = make_ctc_task(config_);
};

}  // namespace
}  // namespace wav2vec2

std::unique_ptr<Recipe> make_wav2vec2() { return std::make_unique<wav2vec2::Wav2Vec2>(); }

}  // namespace trainer::recipes
