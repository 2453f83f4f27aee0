#pragma once

#include "framework/config/schema.h"
#include "framework/nn/moe.h"

namespace trainer::recipes {

/// The keys that all mixtures of experts have.
struct ExpertsConfig {
  std::string count_key;  ///< num_experts or num_local_experts, as the family is published.
  int64_t count, top_k;
  double aux_loss_coef = 0.001;
  bool renormalize = false;

  void declare(config::Section model);
  void declare_renormalization(config::Section model);
  /// Transformers reads the count under either key, and may save it under the other.
  void translate(config::Node& pretrained) const;
  /// Rejects a top_k above the count.
  nn::Moe::Spec spec(std::string name, int64_t expert_width) const;
};

}  // namespace trainer::recipes
