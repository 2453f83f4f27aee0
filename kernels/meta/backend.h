#pragma once

#include "kernels/api/backend.h"

namespace trainer::kernels::meta {

/// What a rank has been asked to move.
struct Traffic {
  double sent_bytes = 0;    ///< To other ranks, with collectives as rings.
  double copied_bytes = 0;  ///< Between the host and the device, either way.
};

/// Stands in for `target`: it hands out addresses with nothing behind them, and computes nothing.
/// It adds to `traffic`.
std::unique_ptr<Backend> make_backend(
    Target target, std::shared_ptr<Traffic> traffic = std::make_shared<Traffic>());

}  // namespace trainer::kernels::meta
