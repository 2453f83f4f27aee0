#include "framework/planner/preflight.h"

#include <algorithm>

#include <fmt/ranges.h>

#include "framework/base/format.h"
#include "framework/comm/stop_request.h"
#include "framework/engine/batches.h"
#include "framework/planner/advice.h"
#include "framework/planner/auto_recompute.h"
#include "framework/planner/memory_limit.h"
#include "framework/planner/self_test.h"

namespace trainer::planner {
namespace {

Budget budget_of(const MemoryLimit& limit, const std::optional<MemoryLimit>& host_limit = {}) {
  return {limit.bytes, host_limit ? host_limit->bytes : Budget::kUnlimited, limit.covers_host};
}

/// Collective. A choice that depended on the GPU's free memory might not repeat, so it is judged by
/// the total.
engine::Settings choose_settings(const Subject& job, RankTrials& trials) {
  const engine::Settings& given = job.spec.settings;
  if (!chooses_recomputation(job.spec) || !given.memory.limit) return given;
  if (const auto gpu = job.runtime.device.backend().memory(); gpu && given.memory.is_auto())
    return trials.choose(given, {steady_gpu_bytes(gpu->total_bytes, job.runtime.layout.ranks)});
  const std::optional<MemoryLimit> limit = measure_limit(job.runtime, given.memory);
  return trials.choose(given, limit ? budget_of(*limit) : Budget{});
}

/// Collective. Should less of a GPU be free than `steady` assumes, the micro-batch stays and only
/// recomputation rises, which changes no bit of the results.
engine::Settings fit_free_memory(const Subject& job, const engine::Settings& steady,
                                 const std::optional<MemoryLimit>& limit, RankTrials& trials) {
  if (!chooses_recomputation(job.spec) || !steady.memory.is_auto() || !job.hardware.is_gpu() ||
      !limit)
    return steady;
  engine::Settings pinned = steady;
  pinned.train.micro_batch_size =
      engine::Batching::choose(steady.train, job.runtime.layout, *job.spec.data.train).micro_size;
  engine::Settings chosen = trials.choose(pinned, budget_of(*limit));
  if (describe_choice(pinned, chosen).empty()) return steady;
  job.runtime.console.warn(
      "a GPU has less memory free than its size suggests, so the job recomputes more and is "
      "slower; "
      "see nvidia-smi for other processes");
  return chosen;
}

/// `choice` is what train.recompute=auto has already come to.
void check_limit(const Subject& job, const Simulation& own, const std::string& choice,
                 MemoryLimit limit, const std::optional<MemoryLimit>& host_limit) {
  const Budget budget = budget_of(limit, host_limit);
  if (limit.covers_host) {
    const int64_t host_bytes = own.phases.back().host_reserved_bytes;
    limit.bytes -= host_bytes;
    limit.origin += fmt::format(" and {} of host tensors", format_bytes(host_bytes));
  }
  if (own.reserved_bytes() <= limit.bytes) return;
  limit.bytes = std::max<int64_t>(limit.bytes, 0);
  const telemetry::Phase& peak = own.peak_phase();
  Subject here = job;
  here.hardware.speeds.node_size = job.runtime.world.local_size();
  throw OutOfMemory(
      fmt::format("out of device memory: rank {} needs {}{}, and memory.limit is {}{}. Its {} "
                  "phase peaks at {} "
                  "({}).\n{}",
                  own.layout.rank, format_bytes(own.reserved_bytes()),
                  choice.empty() ? "" : " with " + choice, format_bytes(limit.bytes),
                  limit.origin.empty()
                      ? ""
                      : fmt::format(" (auto: {}; memory.limit=null tries anyway)", limit.origin),
                  peak.name, format_bytes(peak.device_peak_bytes), to_string(peak.device_split),
                  advise(here, budget).text));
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

Choices preflight(Subject job) {
  RankTrials trials(job);
  const engine::Settings steady = choose_settings(job, trials);
  // The self-test loads the libraries' kernels, so free memory is measured after it.
  job.attention = self_test(job, steady);
  const std::optional<MemoryLimit> limit = measure_limit(job.runtime, job.spec.settings.memory);
  const std::optional<MemoryLimit> host_limit =
      measure_host_limit(job.runtime, job.spec.settings.memory);
  const engine::Settings chosen = fit_free_memory(job, steady, limit, trials);
  const std::string choice = describe_choice(job.spec.settings, chosen);
  std::string line;
  std::vector<int64_t> footprints(job.runtime.world.size());
  job.runtime.world.agree([&] {
    try {
      const Simulation& own = trials.own(chosen);
      if (limit) check_limit(job, own, choice, *limit, host_limit);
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
  if (!choice.empty())
    job.runtime.console.info("within memory.limit, train.recompute=auto chose {}", choice);
  if (job.runtime.world.is_root() && *peak_rank > 0)
    job.runtime.console.info("{}", lines[peak_rank - footprints.begin()]);
  return {chosen.train, job.attention};
}

}  // namespace trainer::planner
