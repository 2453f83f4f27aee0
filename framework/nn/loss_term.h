#pragma once

#include <string>

#include "framework/nn/module.h"

namespace trainer::nn {

/// An auxiliary loss of a language model, which is logged under its name without its weight.
/// Terms of one name, as in several blocks, are logged as their sum.
class LossTerm final : public Module {
 public:
  LossTerm(std::string name, double weight) : name_(std::move(name)), weight_(weight) {}

  /// Adds to the term the sum of each row of `x` that has a target. The term is then
  /// divided by the step's target tokens, so it depends on neither the layout nor the packing.
  void operator()(ops::Context& context, const Batch& batch, const Variable& x) const;

  const std::string& name() const { return name_; }

 private:
  std::string name_;
  double weight_;
};

}  // namespace trainer::nn
