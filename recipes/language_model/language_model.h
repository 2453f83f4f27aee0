#pragma once

#include "framework/recipe/recipe.h"

namespace trainer::recipes {

class TextTask;

/// What the architectures of all causal language models share: a vocabulary, and their task.
class LanguageModel : public Recipe {
 public:
  struct ContextLimit {
    std::string key;
    int64_t tokens;
    bool can_grow = false;  ///< Even in a pretrained model.
    /// If set, the keys of a sequence of more tokens than this differ from a shorter one's.
    int64_t short_tokens = 0;
  };

  LanguageModel();
  ~LanguageModel() override;

  Task& task() final;
  void translate(config::Node& pretrained) const final;
  Exported to_transformers(config::Node config, bool is_pretrained) const final;

 protected:
  virtual void translate_family(config::Node& pretrained) const = 0;
  virtual ContextLimit context_limit() const = 0;
  /// Completes a config.json, and builds the model that Transformers makes of it.
  virtual std::unique_ptr<nn::Model> respell(config::Node& config) const = 0;

  void declare_vocabulary(config::Section model);
  /// Known once the data is open.
  int64_t vocab_size() const { return vocab_size_.value(); }

  /// Declares a width or a count, within the bounds that keep every product of sizes in 64 bits.
  template <class T>
  static void declare_size(config::Section model, const std::string& key, T& field,
                           const std::string& help) {
    model.add(key, field, help).at_least(1).at_most(1 << 18);
  }
  /// Rejects a config.json that gives `key` any value but the one that is implemented.
  static void require_setting(const config::Node& pretrained, const std::string& key,
                              const config::Node& implemented);
  /// Gives the keys that a config.json lacks the values that Transformers would.
  static void assume(config::Node& pretrained, const config::Node::Map& defaults);

 private:
  std::optional<int64_t> vocab_size_;
  std::unique_ptr<TextTask> task_;
};

}  // namespace trainer::recipes
