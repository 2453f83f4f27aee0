#pragma once

#include "framework/transforms/options.h"
#include "framework/transforms/transform.h"

namespace trainer::transforms {

std::unique_ptr<Transform> make_lora(const LoraOptions& options, const SourceTypes& types);

}  // namespace trainer::transforms
