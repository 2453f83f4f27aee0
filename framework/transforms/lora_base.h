#pragma once

// How the weights that LoRA freezes are stored: lora.base.

#include "framework/nn/layers.h"
#include "framework/transforms/options.h"
#include "framework/weights/source.h"

namespace trainer::transforms {

/// Gives each frozen matrix its type, or quantizes it. Vectors stay as they are: they are small.
void store_frozen(nn::Model& model, LoraOptions::Base base, const SourceTypes& types);

/// `source` with every quantized weight replaced by its values.
std::shared_ptr<weights::Source> with_plain_weights(std::shared_ptr<weights::Source> source,
                                                    const std::string& prefix, nn::Model& model);

}  // namespace trainer::transforms
