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

int64_t steady_gpu_bytes(int64_t total_bytes, int ranks) {
  // Drivers and cards of one model differ by a few hundred MiB.
  constexpr int64_t kGiB = int64_t{1} << 30;
  if (total_bytes > 16 * kGiB) total_bytes -= total_bytes % kGiB;
  // One more reserve is for the CUDA context, and two are for NCCL's buffers.
  return total_bytes - (ranks > 1 ? 4 : 2) * reserve_of(total_bytes);
}

Budget planned_budget(const engine::Settings& settings, const Hardware& hardware, int ranks) {
  const auto less_reserve = [](int64_t bytes) { return bytes - reserve_of(bytes); };
  Budget budget;
  if (const auto bytes = settings.memory.limit_bytes()) {
    budget.device_bytes =
        settings.plan.gpu && hardware.is_gpu() ? std::min(*bytes, hardware.memory_bytes) : *bytes;
  } else if (settings.memory.is_auto() && settings.plan.gpu) {
    budget.covers_host = !hardware.is_gpu();
    budget.device_bytes = hardware.is_gpu() ? steady_gpu_bytes(hardware.memory_bytes, ranks)
                                            : less_reserve(hardware.memory_bytes);
  }
  if (settings.memory.limit && hardware.is_gpu() &&
      (settings.plan.gpu || settings.plan.host_memory)) {
    budget.host_bytes =
        less_reserve(hardware.host_bytes / std::min<int64_t>(ranks, hardware.speeds.node_size));
  }
  return budget;
}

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
