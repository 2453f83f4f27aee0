#include "framework/planner/estimate.h"

#include <algorithm>
#include <cmath>

#include "framework/engine/batches.h"

namespace trainer::planner {
namespace {

/// A simulation takes every record to be of full length. Shorter ones fill fewer micro-batches.
double fill_of(const data::Dataset& dataset) {
  return dataset.is_packed() ? dataset.mean_length() / static_cast<double>(dataset.max_length())
                             : 1;
}

/// The share of the simulated passes' work that an average step has.
double share_of_passes(const Subject& job, const engine::TrainOptions& train,
                       const parallel::Layout& layout) {
  const data::Dataset& dataset = *job.spec.data.train;
  if (!dataset.is_packed()) return 1;
  // Packed micro-batches have no padding.
  const engine::Batching batching = engine::Batching::choose(train, layout, dataset);
  return fill_of(dataset) *
         static_cast<double>(ceil_div(batching.global_size, layout.data_ranks())) /
         static_cast<double>(batching.micro_size * batching.micro_batches);
}

kernels::meta::Tally average_step(const Subject& job, const engine::TrainOptions& train,
                                  const Simulation& rank) {
  kernels::meta::Tally tally;
  tally.add(rank.step, share_of_passes(job, train, rank.layout));
  tally.optimizer_seconds = rank.step.optimizer_seconds;
  return tally;
}

/// While 1F1B fills and drains, the slowest stage waits for one micro-batch of each other stage.
/// Interleaving divides that by the chunks, but it takes micro-batches in groups of one for each
/// stage, and the places that the last group leaves empty are waited for too.
double bubble_seconds(int64_t chunks, std::span<const StageTime> stages, const StageTime& slowest) {
  const int64_t empty = round_up(slowest.micro_batches, std::ssize(stages)) - slowest.micro_batches;
  double seconds = static_cast<double>(empty * (chunks - 1) - 1) * slowest.micro_batch_seconds;
  for (const StageTime& stage : stages) seconds += stage.micro_batch_seconds;
  return seconds / static_cast<double>(chunks);
}

}  // namespace

StageTime time_of(const Subject& job, const engine::TrainOptions& train, const Simulation& rank) {
  const auto micro_batches = static_cast<double>(
      engine::Batching::choose(train, rank.layout, *job.spec.data.train).micro_batches);
  const kernels::meta::Tally tally = average_step(job, train, rank);
  // Records are dealt into enough micro-batches to fill the pipeline.
  const double dealt = std::clamp(static_cast<double>(engine::fewest_micro_batches(rank.layout)),
                                  micro_batches * fill_of(*job.spec.data.train), micro_batches);
  return {tally.seconds(), (tally.seconds() - tally.optimizer_seconds) / dealt,
          std::llround(dealt)};
}

double step_seconds(const engine::Settings& settings, std::span<const StageTime> stages) {
  const StageTime& slowest = *std::ranges::max_element(stages, {}, &StageTime::seconds);
  return slowest.seconds + bubble_seconds(settings.parallel.chunks(), stages, slowest);
}

Estimate estimate(const Subject& job, const engine::Settings& settings,
                  std::span<const Simulation> stages) {
  Estimate result{};
  std::vector<StageTime> times;
  double seconds_at_peak = 0;
  for (const Simulation& stage : stages) {
    times.push_back(time_of(job, settings.train, stage));
    if (times.back().seconds > result.slowest.seconds())
      result.slowest = average_step(job, settings.train, stage);
    seconds_at_peak += share_of_passes(job, settings.train, stage.layout) *
                       stage.flops.seconds_at(job.hardware.device.peak_flops);
  }
  result.step_seconds = step_seconds(settings, times);
  result.tokens_per_s = job.spec.data.train->mean_length() *
                        static_cast<double>(settings.train.global_batch_size) / result.step_seconds;
  result.mfu = seconds_at_peak / static_cast<double>(stages.size()) / result.step_seconds;
  return result;
}

}  // namespace trainer::planner
