#include "framework/engine/build.h"

#include "framework/engine/devices.h"
#include "framework/nn/loss_term.h"
#include "framework/ops/load_balancing.h"
#include "framework/parallel/partition.h"

namespace trainer::engine {
namespace {

DType dtype_of(optim::Precision precision) {
  return precision == optim::Precision::Bf16 ? DType::BF16 : DType::F32;
}

/// Before any transform changes the model, so that one fault does not hide the other.
void check(const Runtime& runtime, const Resolved& spec, const ShardedModel& model) {
  config::Problems problems;
  problems.check(
      [&] { parallel::check_layout(*model.module, spec.settings.parallel, runtime.layout.ranks); });
  for (const auto& transform : model.transforms)
    problems.check([&] { transform->check(*model.module); });
  if (spec.total_steps > 0 && spec.settings.optim.grad_precision == optim::Precision::Bf16 &&
      compute_dtype(spec.settings, runtime.device) == DType::F32) {
    problems.add(
        "optim.grad_precision=bf16: this job computes in fp32; set train.precision=bf16, or "
        "optim.grad_precision=fp32");
  }
  problems.raise();
}

void add_objective(const Resolved& spec, ShardedModel& model) {
  model.objective = spec.task().objective(spec.settings.train.objective);
  if (model.objective) model.loss_terms = model.objective->terms();
  model.module->walk([&](nn::Module& module) {
    const auto* term = dynamic_cast<const nn::LossTerm*>(&module);
    if (!term || std::ranges::count(model.loss_terms, term->name()) > 0) return;
    // So that it cannot take the place of another field of metrics.jsonl.
    if (!term->name().ends_with("_loss") || term->name().starts_with("val_"))
      reject("the loss term '{}' needs a name like aux_loss, ending in _loss", term->name());
    model.loss_terms.push_back(term->name());
  });
  model.moe_layers = nn::Moe::all_of(*model.module);
  if (model.moe_layers.empty()) return;
  if (std::ranges::count(model.loss_terms, ops::kAuxLoss) > 0)
    reject("the loss term '{}' is the routers' own in a mixture of experts; rename the model's",
           ops::kAuxLoss);
  model.loss_terms.emplace_back(ops::kAuxLoss);
}

void shard(const Runtime& runtime, const Resolved& spec, ShardedModel& model) {
  const Settings& settings = spec.settings;
  const parallel::Layout& layout = runtime.layout;
  if (!runtime.mesh) runtime.mesh.emplace(runtime.device, runtime.world, layout);
  parallel::split_layers(*model.module, layout);
  const nn::StoragePolicy storage{dtype_of(settings.optim.precision), settings.fsdp.cpu_offload,
                                  dtype_of(settings.optim.grad_precision)};
  model.fsdp = std::make_unique<parallel::Fsdp>(
      *model.module, runtime.device, *runtime.mesh,
      parallel::Fsdp::Plan{parallel::chunks_of_stage(*model.module, settings.parallel, layout),
                           settings.fsdp.sharding_strategy, is_sequence_parallel(settings, layout),
                           storage});
  if (spec.total_steps == 0) return;
  model.optimizer = optim::make_optimizer(settings.optim, settings.train.grad_clip, *model.module,
                                          *model.fsdp, runtime.device, settings.seed);
}

}  // namespace

ShardedModel build(const Runtime& runtime, const Resolved& spec, telemetry::PhaseLog& phases) {
  ShardedModel model{transforms::make_transforms(spec.settings.transforms,
                                                 spec.settings.train.recompute_policy(),
                                                 spec.settings.train.freeze)};
  phases.measure("build", [&] { model.module = spec.recipe->build(); });
  runtime.world.agree([&] {
    check(runtime, spec, model);
    add_objective(spec, model);
  });
  phases.measure("convert", [&] {
    runtime.world.agree([&] {
      for (const auto& transform : model.transforms)
        transform->apply(*model.module, runtime.device, runtime.console);
      if (spec.total_steps > 0) optim::check_options(spec.settings.optim, *model.module);
    });
  });
  phases.measure("shard", [&] { shard(runtime, spec, model); });
  return model;
}

bool is_sequence_parallel(const Settings& settings, const parallel::Layout& layout) {
  return settings.parallel.sequence && layout.tensor > 1;
}

int64_t count_parameters(nn::Model& model) {
  int64_t count = 0;
  for (const nn::Parameter* parameter : model.parameters()) count += parameter->global_count();
  return count;
}

int64_t count_own_parameters(nn::Model& model) {
  int64_t count = 0;
  for (const nn::Parameter* parameter : model.parameters()) count += parameter->own_count();
  return count;
}

}  // namespace trainer::engine
