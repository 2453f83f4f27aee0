#pragma once

#include "framework/pretrained/lineage.h"
#include "framework/transforms/transforms.h"

namespace trainer::modes {

/// The adapters and the modules_to_save of a checkpoint, under the names that PEFT's files give
/// them.
std::unique_ptr<weights::Source> open_adapters(const transforms::Saved& saved, nn::Model& model);

/// Their adapter_config.json. `model_config` is the frozen model's config.json.
config::Node describe_adapters(const transforms::Saved& saved, nn::Model& model,
                               const config::Node& model_config, const Lineage& lineage,
                               Console& console);

}  // namespace trainer::modes
