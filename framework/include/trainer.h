#pragma once

// The one header of a program with recipes of its own. docs/extending.md lists the names that
// later releases keep; the headers below may move.

#include "framework/cli/cli.h"
#include "framework/nn/decoder.h"
#include "framework/nn/loss_term.h"
#include "framework/ops/elementwise.h"
#include "framework/ops/primitives.h"
#include "framework/telemetry/callback.h"
#include "recipes/language_model/language_model.h"
#include "recipes/llama/llama.h"
#include "recipes/recipes.h"

namespace trainer::recipes {

/// A language model whose config.json and tensors are spelled as its own keys and parameters are.
/// It leaves `declare`, `build` and `context_limit` to be written.
class TextRecipe : public LanguageModel {
 public:
  bool is_adjustable(const std::string& /*key*/) const override { return false; }
  std::optional<std::string> parameter_name(const std::string& stored) const override {
    return stored;
  }

 private:
  void translate_family(config::Node& /*pretrained*/) const override {}
  std::unique_ptr<nn::Model> respell(config::Node& /*config*/) const override { return build(); }
};

/// A model with Llama's keys and tensor names, and any of its own, that can start from Llama's
/// weights. It leaves `declare_variant` and `build_variant` to be written.
class LlamaVariant : public Llama {
 public:
  bool loads(const std::string& model_type) const override { return model_type == "llama"; }
  std::unique_ptr<nn::Model> build() const final {
    check();
    return build_variant(config_, vocab_size());
  }

 protected:
  /// Its own keys. They may differ from a pretrained model's, and only the load checks their
  /// shapes.
  virtual void declare_variant(config::Section model) = 0;
  virtual std::unique_ptr<nn::Model> build_variant(const LlamaConfig& config,
                                                   int64_t vocab_size) const = 0;

 private:
  void declare_family(config::Section model) final {
    Llama::declare_family(model);
    declare_variant(model);
  }
  bool is_adjustable(const std::string& key) const final {
    Llama plain;
    config::Schema schema;
    plain.declare(schema.root());
    return Llama::is_adjustable(key) || !schema.dump().find(key);
  }
  std::unique_ptr<nn::Model> respell(config::Node& config) const final {
    std::unique_ptr<nn::Model> model = Llama::respell(config);
    config.erase("architectures");  // Transformers' Llama would ignore what the variant adds
    return model;
  }
};

}  // namespace trainer::recipes
