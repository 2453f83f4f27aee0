#include "framework/planner/preflight.h"

#include <algorithm>

#include <fmt/ranges.h>

#include "framework/base/format.h"
#include "framework/comm/stop_request.h"
#include "framework/planner/memory_limit.h"
#include "framework/planner/search.h"
#include "framework/planner/simulate.h"

namespace trainer::planner {
namespace {

void check_limit(const Subject& job, const Simulation& own, MemoryLimit limit) {
  if (limit.covers_host) {
    const int64_t host_bytes = own.phases.back().host_reserved_bytes;
    limit.bytes -= host_bytes;
    limit.origin += fmt::format(" and {} of host tensors", format_bytes(host_bytes));
  }
  if (own.reserved_bytes() <= limit.bytes) return;
  limit.bytes = std::max<int64_t>(limit.bytes, 0);
  const telemetry::Phase& peak = own.peak_phase();
  throw OutOfMemory(fmt::format(
      "out of device memory: rank {} needs {}, and memory.limit is {}{}. Its {} phase peaks at {} "
      "({}).\n{}",
      own.layout.rank, format_bytes(own.reserved_bytes()), format_bytes(limit.bytes),
      limit.origin.empty()
          ? ""
          : fmt::format(" (auto: {}; memory.limit=null tries anyway)", limit.origin),
      peak.name, format_bytes(peak.device_peak_bytes), to_string(peak.device_split),
      search_settings(job, limit.bytes).advice()));
}

/// On the CPU, the device's tensors are in the machine's memory too.
void check_machine(const Simulation& own, const MemoryLimit& limit, bool counts_device) {
  for (const telemetry::Phase& phase : own.phases) {
    const int64_t bytes = phase.host_peak_bytes + (counts_device ? phase.device_peak_bytes : 0);
    if (bytes <= limit.bytes) continue;
    throw OutOfMemory(fmt::format(
        "out of host memory: rank {} needs {} in its {} phase, and memory.limit is {} (auto: {}; "
        "memory.limit=null tries anyway). {}",
        own.layout.rank, format_bytes(bytes), phase.name, format_bytes(limit.bytes), limit.origin,
        phase.name == "load"
            ? "Keep fsdp.ram_efficient_loading=true, set optim.precision=bf16, or add machines."
            : "Set checkpoint.async=false or fsdp.cpu_offload=false, or add machines."));
  }
}

/// Evaluating and generating take at least what loading the weights does.
void check_weights_fit(const Subject& job, const MemoryLimit& limit) {
  const Simulation own = simulate(job, job.spec.settings, job.runtime.layout);
  if (limit.covers_host) return check_machine(own, limit, true);
  if (own.peak_phase().device_peak_bytes <= limit.bytes) return;
  throw OutOfMemory(fmt::format(
      "out of device memory: rank {} needs {} for the weights, and memory.limit is {} (auto: {}; "
      "memory.limit=null tries anyway). Add ranks, or set optim.precision=bf16 or "
      "fsdp.cpu_offload=true.",
      own.layout.rank, format_bytes(own.peak_phase().device_peak_bytes), format_bytes(limit.bytes),
      limit.origin));
}

std::string describe(const Subject& job, const Simulation& own) {
  std::vector<std::string> phases;
  for (const telemetry::Phase& phase : own.phases) {
    // The simulation loads fresh weights, and a checkpoint takes another route.
    if (phase.name == "load" && job.origin.checkpoint) continue;
    if (phase.device_peak_bytes + phase.host_peak_bytes == 0) continue;
    phases.push_back(fmt::format("{} {} + {}", phase.name, format_bytes(phase.device_peak_bytes),
                                 format_bytes(phase.host_peak_bytes)));
  }
  return fmt::format(
      "memory{}, device + host: {} ({})",
      job.runtime.layout.ranks > 1 ? fmt::format(" of rank {}", own.layout.rank) : "",
      fmt::join(phases, ", "), to_string(own.phases.back().device_split));
}

}  // namespace

void preflight_weights(const Subject& job) {
  if (!job.spec.settings.memory.is_auto()) return;
  const std::optional<MemoryLimit> limit = measure_limit(job.runtime, job.spec.settings.memory);
  job.runtime.world.agree([&] {
    if (limit) check_weights_fit(job, *limit);
  });
}

void preflight(const Subject& job) {
  const std::optional<MemoryLimit> limit = measure_limit(job.runtime, job.spec.settings.memory);
  const std::optional<MemoryLimit> host_limit =
      measure_host_limit(job.runtime, job.spec.settings.memory);
  std::string line;
  std::vector<int64_t> footprints(job.runtime.world.size());
  job.runtime.world.agree([&] {
    try {
      const Simulation own = simulate(job, job.spec.settings, job.runtime.layout);
      if (limit) check_limit(job, own, *limit);
      if (limit && limit->covers_host) check_machine(own, *limit, true);
      if (host_limit) check_machine(own, *host_limit, false);
      job.runtime.device.device_pool().expect(own.placement);
      footprints[job.runtime.world.rank()] = own.reserved_bytes();
      line = describe(job, own);
    } catch (const comm::StoppedAtStart&) {
      return;  // The load that follows stops too, on all ranks together.
    }
  });
  job.runtime.world.sum(footprints);
  const std::vector<std::string> lines = job.runtime.world.gather(line);
  const auto peak_rank = std::ranges::max_element(footprints);
  if (job.runtime.world.is_root() && *peak_rank > 0)
    job.runtime.console.info("{}", lines[peak_rank - footprints.begin()]);
}

}  // namespace trainer::planner
