#pragma once

#include "kernels/api/backend.h"

namespace trainer::kernels::meta {

/// Stands in for `target`: it hands out addresses with nothing behind them, and computes nothing.
std::unique_ptr<Backend> make_backend(Target target);

/// One rank's view of a group whose other ranks do not exist.
std::unique_ptr<Collective> make_group(int rank, int size);

}  // namespace trainer::kernels::meta
