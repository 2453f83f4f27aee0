#include "framework/modes/idle_settings.h"

namespace trainer::modes {
namespace {

bool is_typed(const engine::Runtime& runtime, std::string_view key) {
  const config::Node* value = runtime.config.find(key);
  return value && value->origin().starts_with("argument");
}

void warn_of_idle_keys(const engine::Runtime& runtime, const engine::Resolved& spec) {
  const engine::Settings& settings = spec.settings;
  const auto values = config::leaves(engine::to_config(settings));
  const config::Node defaults = engine::to_config({});
  // Warns of each key within `scope` that has been given another value than its default.
  const auto idle_when = [&](bool is_idle, std::string_view scope, std::string_view reason) {
    for (const auto& [key, value] : values) {
      if (is_idle && config::is_within(key, scope) && value != *defaults.find(key))
        runtime.console.warn("{}={} has no effect {}", key, value.text(), reason);
    }
  };
  // One epoch is the usual length in a file, and train.steps the usual way to replace it.
  idle_when(
      settings.train.steps && (settings.train.epochs != 1 || is_typed(runtime, "train.epochs")),
      "train.epochs", "beside train.steps; add train.steps=null");
  idle_when(!settings.transforms.lora.enabled(), "lora", "while all weights train; set lora.rank");
  idle_when(!settings.transforms.fp8.enabled, "fp8", "without fp8.enabled=true");
  idle_when(!settings.train.objective.trains_on_preferences(), "train.dpo_beta",
            "without train.objective=dpo");
  idle_when(settings.optim.warmup_fraction > 0 && is_typed(runtime, "optim.warmup_steps"),
            "optim.warmup_steps", "beside optim.warmup_fraction");
  const optim::Schedule schedule = settings.optim.schedule;
  idle_when(schedule == optim::Schedule::Constant, "optim.min_lr", "with optim.schedule=constant");
  idle_when(schedule != optim::Schedule::Wsd, "optim.decay_fraction", "without optim.schedule=wsd");
  idle_when(!settings.data.val_path.empty() && is_typed(runtime, "data.val_fraction"),
            "data.val_fraction", "beside data.val_path");
  idle_when(settings.parallel.pipeline == 1, "parallel.interleave", "without parallel.pipeline");
  idle_when(settings.train.recompute != transforms::Recompute::Full, "train.recompute_layers",
            "without train.recompute=full");
  idle_when(settings.parallel.tensor == 1, "parallel.sequence", "without parallel.tensor");
  idle_when(settings.fsdp.sharding_strategy != parallel::Strategy::HybridShard, "fsdp.shard_size",
            "without fsdp.sharding_strategy=hybrid_shard");
  for (const char* key : {"checkpoint.every", "checkpoint.keep", "checkpoint.keep_every"})
    idle_when(!settings.checkpoint.enabled, key, "with checkpoint.enabled=false");
  if (runtime.is_simulated()) return;  // which has not opened the data
  for (const char* key : {"plan.gpu", "plan.search", "plan.world_size"}) {
    if (is_typed(runtime, key)) runtime.console.warn("{} has no effect without mode=plan", key);
  }
  idle_when(!spec.data.validation, "train.eval_every",
            "without validation data; set data.val_path or data.val_fraction");
  idle_when(settings.launcher.nproc != runtime.world.size() &&
                settings.launcher.nproc != runtime.world.local_size() &&
                is_typed(runtime, "launcher.nproc"),
            "launcher.nproc", "under a launcher, which chooses the number of ranks");
}

void warn_of_length(const engine::Runtime& runtime, const engine::Resolved& spec) {
  const int64_t total = spec.total_steps;
  const int64_t warmup = spec.settings.optim.steps_of_warmup(total);
  if (warmup > total) {
    runtime.console.warn(
        "optim.warmup_steps={} is longer than the run's {} steps, so the learning rate never "
        "reaches optim.lr; lower it",
        warmup, total);
  }
  if (const auto stop = spec.settings.train.stop_at_step; stop > total)
    runtime.console.warn("train.stop_at_step={} has no effect, as the run ends at {}", *stop,
                         total);
}

void warn_of_idle_ranks(const engine::Runtime& runtime, const engine::Resolved& spec) {
  const int64_t batch = spec.settings.train.global_batch_size;
  const int ranks = runtime.layout.data_ranks();
  if (batch < ranks) {
    runtime.console.warn(
        "train.global_batch_size={} leaves {} of {} data-parallel ranks without a sample; raise "
        "it, or use fewer ranks",
        batch, ranks - batch, ranks);
  }
  if (!runtime.is_simulated() && spec.data.train->size() < batch) {
    runtime.console.warn(
        "train.global_batch_size={} is more than the data's {} samples, so each step repeats some; "
        "lower it, or add data",
        batch, spec.data.train->size());
  }
}

}  // namespace

void warn_of_idle_settings(const engine::Runtime& runtime, const engine::Resolved& spec) {
  warn_of_idle_keys(runtime, spec);
  if (spec.total_steps == 0) return;
  if (!runtime.is_simulated()) warn_of_length(runtime, spec);
  warn_of_idle_ranks(runtime, spec);
}

}  // namespace trainer::modes
