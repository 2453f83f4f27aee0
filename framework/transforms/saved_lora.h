#pragma once

// What becomes of a checkpoint's LoRA adapters.

#include "framework/transforms/lora.h"
#include "framework/transforms/transforms.h"

namespace trainer::transforms {

/// Off if the checkpoint has no adapters.
LoraOptions saved_lora(const Saved& saved);

/// The checkpoint, with any adapters merged into their weights, as they are after any
/// quantization: those are what the adapters were trained on.
std::shared_ptr<weights::Source> with_adapters_merged(const Saved& saved, nn::Model& model);

}  // namespace trainer::transforms
