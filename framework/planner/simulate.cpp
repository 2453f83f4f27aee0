#include "framework/planner/simulate.h"

#include <algorithm>

#include "framework/checkpoint/writer.h"
#include "framework/data/subset.h"
#include "framework/engine/evaluate.h"
#include "framework/engine/load.h"
#include "framework/engine/state.h"
#include "framework/engine/step.h"

namespace trainer::planner {
namespace {

using kernels::meta::Traffic;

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
      : device(kernels::meta::make_backend(job.runtime.device.info().target, traffic)),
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

  std::shared_ptr<Traffic> traffic = std::make_shared<Traffic>();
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

/// Each pass that the stepper leaves out would have moved what the last but one did: that one is
/// neither the first nor the last of the step, and runs with the pipeline full.
void take_step(const Twin& twin, engine::Stepper& stepper, Simulation& result) {
  Traffic& traffic = *twin.traffic = {};
  std::vector<Traffic> before_pass;
  result.flops =
      stepper.step(twin.spec.settings.optim.lr, [&] { before_pass.push_back(traffic); }).flops;
  result.traffic = traffic;
  const auto run = static_cast<double>(before_pass.size());
  const auto all =
      static_cast<double>(engine::batching_of(twin.spec, twin.runtime.layout).micro_batches);
  if (run == all) return;
  for (const auto type : {&kernels::Flops::fp32, &kernels::Flops::bf16, &kernels::Flops::fp8})
    result.flops.*type = result.flops.*type / run * all;
  for (const auto kind : {&Traffic::sent_bytes, &Traffic::copied_bytes})
    result.traffic.*kind += (all - run) * (before_pass.back().*kind - before_pass.end()[-2].*kind);
}

void train_once(Twin& twin, Simulation& result) {
  if (!twin.model.optimizer) return;
  engine::Stepper stepper(twin.runtime, twin.spec, twin.model, twin.origin.cursor);
  take_step(twin, stepper, result);
  if (twin.spec.data.validation) engine::evaluate(twin.runtime, twin.spec, twin.model);
  const engine::CheckpointOptions& options = twin.spec.settings.checkpoint;
  if (!options.enabled) return;
  const State state{engine::state_pieces(twin.runtime, twin.model)};
  for (const Piece& piece : state.pieces)
    result.saved_tensors[piece.name] = count_of(piece.shape) * size_of(piece.dtype);
  checkpoint::Writer({.async = options.async}, twin.device, twin.alone).save(1, state);
}

}  // namespace

const telemetry::Phase& Simulation::peak_phase() const {
  return *std::ranges::max_element(phases, {}, &telemetry::Phase::device_peak_bytes);
}

void list_kernels(const Subject& job, const std::function<void(const kernels::Kernel&)>& visit) {
  // Two micro-batches launch every kind of call that more would.
  const parallel::Layout& layout = job.runtime.layout;
  const engine::Batching batching = engine::batching_of(job.spec, layout);
  engine::Settings settings = job.spec.settings;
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
                    const parallel::Layout& layout) {
  Twin twin(job, settings, layout);
  Simulation result{layout};
  twin.phases.measure("load",
                      [&] { engine::load(twin.runtime, twin.origin, twin.spec, twin.model); });
  twin.phases.measure("train", [&] { train_once(twin, result); });
  result.placement = find_placement(twin.events);
  result.placement.reserved_bytes += slack_for_other_shapes(*job.spec.data.train, twin.events);
  result.phases = twin.phases.phases();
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
                          const parallel::Layout& layout, int stage) {
  // Shards never grow with the rank.
  parallel::Layout rank = layout.at_stage(stage);
  Simulation first = simulate(job, settings, rank);
  if (layout.tensor == 1 || !transforms::may_burden_last_tensor_rank(settings.transforms))
    return first;
  rank.rank += layout.tensor - 1;
  Simulation last = simulate(job, settings, rank);
  const auto need = [](const Simulation& one) {
    return std::pair(one.reserved_bytes(), one.peak_phase().device_peak_bytes);
  };
  return need(last) > need(first) ? last : first;
}

}  // namespace trainer::planner
