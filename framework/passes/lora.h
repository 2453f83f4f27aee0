#pragma once

#include "framework/nn/layers.h"
#include "framework/passes/lora_options.h"

namespace trainer::passes {

struct LoraTarget {
  nn::Linear* linear;
  std::vector<std::string> layers;  ///< Those of its layer_names that are targets.
};

/// A target that names no layer, or the output head, is an InputError.
std::vector<LoraTarget> find_lora_targets(nn::Model& model, const LoraOptions& options);

/// Freezes every parameter, and gives each target an adapter.
void add_lora(nn::Model& model, const LoraOptions& options);

}  // namespace trainer::passes
