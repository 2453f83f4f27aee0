#pragma once

#include <set>

#include "framework/nn/layers.h"
#include "framework/transforms/lora_options.h"

namespace trainer::transforms {

struct LoraTarget {
  nn::Linear* linear;
  std::vector<std::string> layers;  ///< Those of its layer_names that are targets.
};

std::vector<nn::Linear*> linears_of(nn::Module& root);

/// A target that names no layer, or the output head, is an InputError.
std::vector<LoraTarget> find_lora_targets(nn::Model& model, const LoraOptions& options);

/// Whether a tensor, or a layer, lies in one of lora.modules_to_save.
bool is_saved_in_full(const std::string& name, const LoraOptions& options);

/// The parameters of lora.modules_to_save. A tied one is the head's and the embedding's. A name
/// that is no module, or is only part of a fused layer, is an InputError.
std::set<nn::Parameter*> find_saved_parameters(nn::Model& model, const LoraOptions& options);

/// Freezes every parameter but those, and gives each target an adapter.
void add_lora(nn::Model& model, const LoraOptions& options);

}  // namespace trainer::transforms
