#include "framework/planner/memory_limit.h"

#include <algorithm>

#include "framework/base/format.h"
#include "framework/base/machine_memory.h"

namespace trainer::planner {
namespace {

/// For what the pools do not hold: on a GPU, the kernels that cuBLASLt and cuDNN load at their
/// first use; on the CPU, the program, MPI and the data.
int64_t reserve_of(int64_t total_bytes) { return std::min(total_bytes / 32, int64_t{1} << 30); }

MemoryLimit gpu_limit(const kernels::DeviceMemory& memory, int64_t held_bytes) {
  const int64_t usable = memory.free_bytes + held_bytes;
  const int64_t reserve = reserve_of(memory.total_bytes);
  return {usable - reserve,
          fmt::format("the GPU has {} free of {}, less a reserve of {}", format_bytes(usable),
                      format_bytes(memory.total_bytes), format_bytes(reserve))};
}

/// Collective. Each cap is divided between the ranks that are under it, and the tightest holds.
std::optional<MemoryLimit> machine_limit(const comm::World& world) {
  const std::vector<MemoryCap> caps = memory_caps();
  std::string own = " ";
  for (const MemoryCap& cap : caps) own += cap.id + " ";
  const std::vector<std::string> all = world.all_gather_on_machine(own);
  std::optional<MemoryLimit> tightest;
  for (const MemoryCap& cap : caps) {
    const auto ranks = std::ranges::count_if(all, [&](const std::string& ids) {
      return ids.find(" " + cap.id + " ") != std::string::npos;
    });
    const int64_t share = cap.bytes / ranks;
    const int64_t reserve = reserve_of(share);
    if (tightest && tightest->bytes <= share - reserve) continue;
    tightest = {
        share - reserve,
        fmt::format("{} allows {}{}, less a reserve of {}", cap.owner, format_bytes(cap.bytes),
                    ranks > 1 ? fmt::format(", divided by {} ranks", ranks) : "",
                    format_bytes(reserve)),
        true};
  }
  return tightest;
}

}  // namespace

std::optional<MemoryLimit> measure_limit(const engine::Runtime& runtime,
                                         const engine::MemoryOptions& options) {
  if (const auto bytes = options.limit_bytes()) return MemoryLimit{*bytes};
  if (!options.is_auto()) return std::nullopt;
  if (const auto memory = runtime.device.backend().memory())
    return gpu_limit(*memory, runtime.device.device_pool().reserved_bytes());
  return machine_limit(runtime.world);
}

std::optional<MemoryLimit> measure_host_limit(const engine::Runtime& runtime,
                                              const engine::MemoryOptions& options) {
  if (!options.is_auto() || !runtime.device.backend().memory()) return std::nullopt;
  return machine_limit(runtime.world);
}

}  // namespace trainer::planner
