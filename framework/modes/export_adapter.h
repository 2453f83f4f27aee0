#pragma once

#include "framework/pretrained/lineage.h"
#include "framework/transforms/transforms.h"

namespace trainer::modes {

/// The adapters and the modules_to_save of a checkpoint, under the names that PEFT's files give
/// them. `prefix` stands for "model.".
std::unique_ptr<weights::Source> open_adapters(const transforms::Saved& saved, nn::Model& model,
                                               const std::string& prefix);

/// Their adapter_config.json. `model_config` is the frozen model's config.json.
config::Node describe_adapters(const transforms::Saved& saved, nn::Model& model,
                               const config::Node& model_config, const Lineage& lineage,
                               Console& console);

/// Fits that adapter_config.json to a base model that has `prefix` in place of "model.".
void confine_adapters(config::Node& adapter_config, const std::string& prefix);

}  // namespace trainer::modes
