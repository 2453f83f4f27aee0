#pragma once

#include <memory>

#include "framework/weights/source.h"

namespace trainer::weights {

/// `first`, and of `second` the tensors that it lacks.
std::unique_ptr<Source> with_fallback(std::shared_ptr<Source> first,
                                      std::shared_ptr<Source> second);

}  // namespace trainer::weights
