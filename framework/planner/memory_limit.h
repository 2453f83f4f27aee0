#pragma once

#include "framework/engine/runtime.h"
#include "framework/planner/hardware.h"

namespace trainer::planner {

struct MemoryLimit {
  int64_t bytes;
  std::string origin;  ///< How `auto` came to it; empty for a size that the user gave.
  /// Whether the host pool takes from the same memory, as on the CPU.
  bool covers_host = false;
};

/// What a rank's settings are judged against.
struct Budget {
  static constexpr int64_t kUnlimited = int64_t{1} << 62;

  int64_t device_bytes = kUnlimited;
  int64_t host_bytes = kUnlimited;
  bool covers_host = false;  ///< As in MemoryLimit.
};

/// What train.recompute=auto may fill of a GPU with this much memory in all, whatever is free.
int64_t steady_gpu_bytes(int64_t total_bytes, int ranks);

/// What memory.limit and the `plan` keys allow a rank of a plan.
Budget planned_budget(const engine::Settings& settings, const Hardware& hardware, int ranks);

/// Collective. What memory.limit allows this rank as things stand; absent if there is no limit.
std::optional<MemoryLimit> measure_limit(const engine::Runtime& runtime,
                                         const engine::MemoryOptions& options);

/// Collective. With memory.limit=auto on a GPU, what the machine allows this rank's host tensors.
std::optional<MemoryLimit> measure_host_limit(const engine::Runtime& runtime,
                                              const engine::MemoryOptions& options);

}  // namespace trainer::planner
