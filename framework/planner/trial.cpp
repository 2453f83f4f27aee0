#include "framework/planner/trial.h"

#include <algorithm>

#include "framework/planner/estimate.h"

namespace trainer::planner {

void Trial::add_memory(const Simulation& rank, const Budget& budget) {
  int64_t needed = rank.reserved_bytes();
  if (budget.covers_host) needed += rank.phases.back().host_reserved_bytes;
  for (const telemetry::Phase& phase : rank.phases) {
    host_bytes = std::max(host_bytes, phase.host_peak_bytes);
    if (budget.covers_host)
      needed = std::max(needed, phase.host_peak_bytes + phase.device_peak_bytes);
  }
  device_bytes = std::max(device_bytes, needed);
  device_excess = device_bytes - budget.device_bytes;
  host_excess = host_bytes - budget.host_bytes;
}

int stand_in(const engine::Settings& settings, int stage, Depth depth) {
  const bool is_between = stage > 0 && stage + 1 < settings.parallel.pipeline;
  return depth == Depth::Rough && is_between && settings.parallel.stage_layers.empty() ? 1 : stage;
}

Trial try_stages(const Subject& job, const engine::Settings& settings,
                 const parallel::Layout& layout, const Budget& budget, Depth depth) {
  Trial trial;
  std::vector<StageTime> times;
  for (int stage = 0; stage < layout.stages; ++stage) {
    if (const int other = stand_in(settings, stage, depth); other != stage) {
      times.push_back(times[other]);
      continue;
    }
    Simulation rank = simulate_stage(job, settings, layout, stage, depth);
    trial.add_memory(rank, budget);
    times.push_back(time_of(job, settings.train, rank));
    if (depth == Depth::Exact) trial.stages.push_back(std::move(rank));
  }
  trial.seconds = step_seconds(settings, times);
  return trial;
}

}  // namespace trainer::planner
