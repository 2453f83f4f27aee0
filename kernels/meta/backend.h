#pragma once

#include "kernels/api/backend.h"

namespace trainer::kernels::meta {

/// Stands in for `target`: it hands out addresses with nothing behind them, and computes nothing.
std::unique_ptr<Backend> make_backend(Target target);

}  // namespace trainer::kernels::meta
