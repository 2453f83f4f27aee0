#include "framework/planner/auto_recompute.h"

#include <algorithm>
#include <cmath>

#include <fmt/ranges.h>

#include "framework/comm/stop_request.h"
#include "framework/engine/batches.h"
#include "framework/planner/estimate.h"

namespace trainer::planner {

using engine::Settings;
using transforms::Recompute;

namespace {

Settings choose_by(const Judge& judge, const Subject& job, const Settings& given,
                   const Budget& budget, bool fits) {
  const bool is_automatic = !given.train.micro_batch_size;
  if (!fits) return Fitter(job, judge).fastest(given, is_automatic).settings;
  // A CPU gains nothing from larger matmuls, and shares its memory with other programs.
  if (!is_automatic || !job.hardware.is_gpu() || budget.device_bytes == Budget::kUnlimited)
    return given;
  return Fitter(job, judge).enlarge(given);
}

}  // namespace

bool chooses_recomputation(const engine::Resolved& spec) {
  return spec.settings.train.recompute == Recompute::Auto && spec.total_steps > 0;
}

Settings choose_for_plan(const Subject& job, const Budget& budget, bool fits) {
  const Subject as_in_run{job.runtime, job.origin, job.spec, job.attention,
                          reference_hardware(job.hardware.device)};
  const Judge by_stages = [&](const Settings& settings, Depth depth) {
    return try_stages(as_in_run, settings, job.runtime.layout, budget, depth);
  };
  return choose_by(by_stages, job, job.spec.settings, budget, fits);
}

const Simulation& RankTrials::own(const Settings& settings) {
  const engine::TrainOptions& train = settings.train;
  const Key key{
      engine::Batching::choose(train, job_.runtime.layout, *job_.spec.data.train).micro_size,
      train.recompute == Recompute::Auto ? Recompute::None : train.recompute,
      train.recompute_layers, job_.attention.cudnn};
  if (!latest_ || latest_->first != key)
    return latest_.emplace(key, simulate(job_, settings, job_.runtime.layout)).second;
  return latest_->second;
}

Trial RankTrials::judge(const Settings& settings, const Budget& budget, Depth depth) {
  enum Field : uint8_t { kExcess, kBytes, kStepNanoseconds, kPassNanoseconds, kPasses, kFields };
  const comm::World& world = job_.runtime.world;
  const parallel::Layout& layout = job_.runtime.layout;
  std::vector<int64_t> table(size_t{kFields} * world.size());
  const auto row = [&](int rank) { return std::span(table).subspan(size_t{kFields} * rank); };
  comm::agree_or_stop(world, [&] {
    const Simulation rank =
        depth == Depth::Exact ? own(settings) : simulate(job_, settings, layout, depth);
    Trial trial;
    trial.add_memory(rank, budget);
    const StageTime time = time_of(job_, settings.train, rank);
    const auto nanoseconds = [](double seconds) -> int64_t {
      return std::llround(std::min(1e9 * seconds, 1e18));
    };
    std::ranges::copy(std::array{trial.device_excess, trial.device_bytes, nanoseconds(time.seconds),
                                 nanoseconds(time.micro_batch_seconds), time.micro_batches},
                      row(world.rank()).begin());
  });
  world.sum(table);
  Trial trial;
  for (int rank = 0; rank < world.size(); ++rank) {
    trial.device_excess = std::max(trial.device_excess, row(rank)[kExcess]);
    trial.device_bytes = std::max(trial.device_bytes, row(rank)[kBytes]);
  }
  std::vector<StageTime> times;
  for (int stage = 0; stage < layout.stages; ++stage) {
    const auto first = row(layout.at_stage(stand_in(settings, stage, depth)).rank);
    times.push_back({1e-9 * static_cast<double>(first[kStepNanoseconds]),
                     1e-9 * static_cast<double>(first[kPassNanoseconds]), first[kPasses]});
  }
  trial.seconds = step_seconds(settings, times);
  return trial;
}

Settings RankTrials::choose(const Settings& given, const Budget& budget) {
  const Judge by_all_ranks = [&](const Settings& settings, Depth depth) {
    return judge(settings, budget, depth);
  };
  return choose_by(by_all_ranks, job_, given, budget, by_all_ranks(given, Depth::Exact).fits());
}

std::string describe_choice(const Settings& given, const Settings& chosen) {
  return fmt::format("{}", fmt::join(overrides_between(given, chosen), " "));
}

}  // namespace trainer::planner
