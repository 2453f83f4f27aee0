#pragma once

#include "framework/engine/settings.h"

namespace trainer::engine {

/// A plan's one process stands for `sharers` ranks, which would divide its cores.
int thread_count(const Settings& settings, const comm::World& world, int64_t sharers = 1);

/// Collective. This rank's backend: the CPU, a GPU of its own or, for a plan, a meta stand-in.
std::unique_ptr<kernels::Backend> open_backend(const Settings& settings, const comm::World& world);

DType compute_dtype(const Settings& settings, const Device& device);

}  // namespace trainer::engine
