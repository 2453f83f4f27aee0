#pragma once

// The one header of a program with recipes of its own. docs/extending.md lists the names that
// later releases keep; the headers below may move.

#include "framework/cli/cli.h"
#include "framework/nn/decoder.h"
#include "framework/ops/elementwise.h"
#include "recipes/language_model/language_model.h"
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

}  // namespace trainer::recipes
