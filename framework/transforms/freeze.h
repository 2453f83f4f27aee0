#pragma once

#include "framework/transforms/transform.h"

namespace trainer::transforms {

/// Stops training the tensors whose names match any of train.freeze's shell patterns.
std::unique_ptr<Transform> make_freeze(const std::vector<std::string>& patterns);

}  // namespace trainer::transforms
