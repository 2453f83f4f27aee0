#include "framework/planner/simulate.h"

#include <algorithm>
#include <unordered_set>

#include "framework/checkpoint/writer.h"
#include "framework/data/subset.h"
#include "framework/engine/evaluate.h"
#include "framework/engine/load.h"
#include "framework/engine/state.h"
#include "framework/engine/step.h"

namespace trainer::planner {
namespace {

using kernels::meta::Tally;

/// Once the pipeline is full, each micro-batch takes the same memory, but may leave other gaps.
constexpr int64_t kMaxPlannedPasses = 1024;

/// After how many micro-batches a full pipeline's schedule repeats.
int64_t period_of(const parallel::Options& options) {
  return options.chunks() > 1 ? options.pipeline : 1;
}

/// So that one period has neither the first nor the last pass of the step, and a full pipeline.
int64_t fewest_passes(const parallel::Options& options) {
  return options.chunks() > 1 ? 3 * options.pipeline + 1 : options.pipeline + 2;
}

/// Null if the job would not validate. A plan has not opened the data, and goes by the settings.
std::shared_ptr<const data::Dataset> validation_like(const Subject& job) {
  const data::Options& options = job.spec.settings.data;
  const bool promised =
      job.runtime.is_simulated() && (!options.val_path.empty() || options.val_fraction > 0);
  const auto& like = promised ? job.spec.data.train : job.spec.data.validation;
  // Every batch takes the same memory.
  return like ? std::make_shared<data::Subset>(like, std::vector<int64_t>{0}) : nullptr;
}

/// A model that chooses shapes by the sample leaves gaps that its longest sample does not.
int64_t slack_for_other_shapes(const data::Dataset& dataset, const std::vector<PoolEvent>& events) {
  if (std::ranges::none_of(dataset.fields(), &data::Field::on_host)) return 0;
  int64_t largest = 0;
  for (const PoolEvent& event : events) {
    if (event.kind.use == Use::Activations || event.kind.use == Use::Workspace)
      largest = std::max(largest, event.kind.length);
  }
  return 2 * largest;
}

/// A job's model, built again on a meta device of its own.
struct Twin {
  Twin(const Subject& job, const engine::Settings& settings, const parallel::Layout& layout)
      : device(kernels::meta::make_backend(job.runtime.device.info().target, tally,
                                           job.hardware.speeds)),
        runtime{job.runtime.config,
                job.runtime.recipes,
                job.runtime.command,
                alone,
                silent,
                device,
                layout,
                mesh,
                job.runtime.folder,
                job.runtime.corrupt_checkpoints},
        // A run's own load is the one to find fault with its checkpoint, on all ranks together.
        origin{.pretrained = job.origin.pretrained,
               .checkpoint = job.runtime.is_simulated() ? job.origin.checkpoint : nullptr,
               .cursor = job.origin.cursor},
        spec{.settings = settings,
             .recipe = job.spec.recipe,
             .use = job.spec.use,
             .data = {job.spec.data.train, validation_like(job)},
             .total_steps = job.spec.total_steps} {
    device.device_pool().record(events);
    model = engine::build(runtime, spec, phases);
    model.attention = job.attention;
  }

  std::shared_ptr<Tally> tally = std::make_shared<Tally>();
  comm::World alone;
  Console silent{false};
  std::vector<PoolEvent> events;
  Device device;
  std::optional<parallel::Mesh> mesh;
  engine::Runtime runtime;
  engine::Origin origin;
  engine::Resolved spec;
  telemetry::PhaseLog phases{device};
  engine::ShardedModel model;
};

/// Whether these events free exactly the blocks that they allocate, and so leave the pool as they
/// found it.
bool is_self_contained(std::span<const PoolEvent> events) {
  std::unordered_set<const std::byte*> live;
  for (const PoolEvent& event : events) {
    if (event.is_taken) live.insert(event.block);
    if (!event.is_taken && live.erase(event.block) == 0) return false;
  }
  return live.empty();
}

/// The passes that the stepper leaves out would have moved, and lasted, as the period before the
/// last pass did. Returns whether they would also have landed on that period's addresses.
bool take_step(const Twin& twin, engine::Stepper& stepper, int64_t max_passes, Simulation& result) {
  Tally& tally = *twin.tally = {};
  std::vector<std::pair<Tally, size_t>> before_pass;
  const auto note = [&] { before_pass.emplace_back(tally, twin.events.size()); };
  result.flops = stepper.step(twin.spec.settings.optim.lr, note, max_passes).flops;
  result.step = tally;
  const int64_t micro_batches = engine::batching_of(twin.spec, twin.runtime.layout).micro_batches;
  if (micro_batches <= max_passes) return true;
  const auto run = static_cast<double>(max_passes);
  const auto all = static_cast<double>(micro_batches);
  for (const auto type : {&kernels::Flops::fp32, &kernels::Flops::bf16, &kernels::Flops::fp8})
    result.flops.*type = result.flops.*type / run * all;
  const int64_t length = period_of(twin.spec.settings.parallel);
  const auto& [before, first_event] = before_pass.end()[-1 - length];
  auto [period, end_event] = before_pass.back();
  period.add(before, -1);
  result.step.add(period, (all - run) / static_cast<double>(length));
  return is_self_contained(std::span(twin.events).subspan(first_event, end_event - first_event));
}

/// Returns what take_step does.
bool train_once(Twin& twin, int64_t max_passes, Simulation& result) {
  if (!twin.model.optimizer) return true;
  engine::Stepper stepper(twin.runtime, twin.spec, twin.model, twin.origin.cursor);
  const bool repeats = take_step(twin, stepper, max_passes, result);
  if (twin.spec.data.validation) engine::evaluate(twin.runtime, twin.spec, twin.model);
  const engine::CheckpointOptions& options = twin.spec.settings.checkpoint;
  if (!options.enabled) return repeats;
  const State state{engine::state_pieces(twin.runtime, twin.model)};
  for (const Piece& piece : state.pieces)
    result.saved_tensors[piece.name] = count_of(piece.shape) * size_of(piece.dtype);
  checkpoint::Writer({.async = options.async}, twin.device, twin.alone).save(1, state);
  return repeats;
}

}  // namespace

const telemetry::Phase& Simulation::peak_phase() const {
  return *std::ranges::max_element(phases, {}, &telemetry::Phase::device_peak_bytes);
}

void list_kernels(const Subject& job, engine::Settings settings,
                  const std::function<void(const kernels::Kernel&)>& visit) {
  // Two micro-batches launch every kind of call that more would.
  const parallel::Layout& layout = job.runtime.layout;
  const auto batching = engine::Batching::choose(settings.train, layout, *job.spec.data.train);
  settings.train.micro_batch_size = batching.micro_size;
  settings.train.global_batch_size =
      std::min(batching.global_size, 2 * batching.micro_size * layout.data_ranks());
  Twin twin(job, settings, layout);
  twin.device.on_launch = visit;
  twin.model.module->walk([&](nn::Module& module) {
    module.make_buffers(twin.device, job.spec.data.train->seq_len());
  });
  engine::Stepper(twin.runtime, twin.spec, twin.model, twin.origin.cursor).step(settings.optim.lr);
}

Simulation simulate(const Subject& job, const engine::Settings& settings,
                    const parallel::Layout& layout, Depth depth) {
  std::optional<Twin> attempt;
  Simulation result{layout};
  const auto run = [&](int64_t passes) {
    Twin& twin = attempt.emplace(job, settings, layout);
    bool repeats = true;
    twin.phases.measure("load",
                        [&] { engine::load(twin.runtime, twin.origin, twin.spec, twin.model); });
    twin.phases.measure("train", [&] { repeats = train_once(twin, passes, result); });
    return repeats;
  };
  const int64_t fewest = fewest_passes(settings.parallel);
  if (depth == Depth::Rough) {
    run(fewest);
  } else if (layout.stages > 1 || !run(fewest)) {
    run(fewest + kMaxPlannedPasses);
  }
  const Twin& twin = *attempt;
  result.phases = twin.phases.phases();
  result.placement = depth == Depth::Exact ? find_placement(twin.events)
                                           : Placement{result.peak_phase().device_peak_bytes};
  result.placement.reserved_bytes += slack_for_other_shapes(*job.spec.data.train, twin.events);
  result.phases.back().device_reserved_bytes = result.reserved_bytes();
  result.parameters = engine::count_own_parameters(*twin.model.module);
  for (const nn::Parameter* parameter : twin.model.module->parameters()) {
    if (parameter->shard.rows == 0) continue;
    (parameter->is_expert_parallel() ? result.expert_slices : result.slices)
        .push_back(parameter->shape());
  }
  return result;
}

Simulation simulate_stage(const Subject& job, const engine::Settings& settings,
                          const parallel::Layout& layout, int stage, Depth depth) {
  // Shards never grow with the rank.
  parallel::Layout rank = layout.at_stage(stage);
  Simulation first = simulate(job, settings, rank, depth);
  if (layout.tensor == 1 || !transforms::may_burden_last_tensor_rank(settings.transforms))
    return first;
  rank.rank += layout.tensor - 1;
  Simulation last = simulate(job, settings, rank, depth);
  const auto need = [](const Simulation& one) {
    return std::pair(one.reserved_bytes(), one.peak_phase().device_peak_bytes);
  };
  return need(last) > need(first) ? last : first;
}

}  // namespace trainer::planner
