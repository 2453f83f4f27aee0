#include "framework/checkpoint/folders.h"
#include "framework/checkpoint/store.h"
#include "framework/comm/stop_request.h"
#include "framework/config/yaml.h"
#include "framework/engine/state.h"
#include "framework/engine/step.h"
#include "framework/modes/changes.h"
#include "framework/modes/continuation.h"
#include "framework/modes/generation.h"
#include "framework/modes/idle_settings.h"
#include "framework/modes/modes.h"
#include "framework/modes/profiler.h"
#include "framework/modes/report.h"
#include "framework/modes/summary.h"
#include "framework/modes/tracking.h"
#include "framework/planner/preflight.h"
#include "framework/planner/self_test.h"
#include "framework/telemetry/progress.h"
#include "framework/transforms/recompute.h"

namespace trainer::modes {
namespace {

using Ending = engine::Outcome::Ending;

/// Whether a resumed run has any step left to take. Says so if it has none.
bool has_work_left(const engine::Runtime& runtime, const engine::Origin& origin,
                   const engine::Resolved& spec) {
  const int64_t step = origin.cursor.step;
  const int64_t total = spec.total_steps;
  if (step < spec.last_step()) {
    log_learning_rate_change(runtime, origin, spec);
  } else if (total > 0 && (origin.continues_run || step >= total)) {
    // A requeued script runs its first command again, before the one that extended the run.
    if (step > engine::total_steps(spec.settings.train, spec.data.train->size(), {}) &&
        runtime.world.root_confirms([&] { return runtime.folder.has_first_settings(); })) {
      runtime.console.info("this run is finished, and has since been extended to step {}", step);
      return false;
    }
    runtime.world.agree([&] { refuse_changes_without_steps(origin, spec); });
  }
  if (engine::owes_validation(runtime, origin, spec) || step < total || total == 0) return true;
  // Otherwise no command would take a corrupt last step again.
  engine::reading_checkpoint(runtime, origin, [&] { origin.checkpoint->verify(runtime.world); });
  runtime.console.info("this run is finished: {} is at step {} of {}; raise train.{} to go on",
                       origin.checkpoint->description(), step, total,
                       spec.settings.train.steps ? "steps" : "epochs");
  return false;
}

void open_folder(const engine::Runtime& runtime, const engine::Origin& origin,
                 const engine::Resolved& spec) {
  runtime.folder.open(origin.cursor.step, origin.continues_run, spec.config);
  for (const std::filesystem::path& folder : runtime.corrupt_checkpoints) {
    runtime.console.warn(
        "the corrupt {} is kept as {}", folder.filename().string(),
        runtime.world.ask_root([&] { return checkpoint::set_aside(folder).string(); }));
  }
  runtime.console.info("run folder: {}", config::quote_path(runtime.folder.path()));
}

void log_batching(const engine::Runtime& runtime, const engine::Resolved& spec) {
  const engine::Batching batching = engine::batching_of(spec, runtime.layout);
  const data::Dataset& dataset = *spec.data.train;
  if (dataset.is_packed()) {
    return runtime.console.info(
        "{} samples of {:.0f} tokens on average; global batch {}: packed into micro-batches of up "
        "to {} tokens x gradient accumulation as needed x data-parallel {}",
        with_commas(dataset.size()), dataset.mean_length(), batching.global_size,
        with_commas(batching.micro_size * dataset.max_length()), runtime.layout.data_ranks());
  }
  runtime.console.info(
      "{} samples of {} tokens; global batch {}: micro-batch {} x gradient accumulation {} x "
      "data-parallel {}",
      with_commas(dataset.size()), dataset.seq_len(), batching.global_size, batching.micro_size,
      batching.micro_batches, runtime.layout.data_ranks());
}

engine::Outcome take_steps(const engine::Runtime& runtime, const engine::Origin& origin,
                           const engine::Resolved& spec, engine::ShardedModel& model,
                           const engine::Loaded& loaded, const telemetry::PhaseLog& phases,
                           telemetry::Callback* mlflow) {
  log_batching(runtime, spec);
  telemetry::ProgressLog progress(runtime.console, spec.last_step(), spec.total_steps);
  Profiler profiler(runtime, spec.settings.profile, origin.cursor.step + 1, spec.last_step());
  Report report(runtime, spec, model, phases);
  std::vector<telemetry::Callback*> callbacks{&progress, &profiler, &report};
  if (mlflow) callbacks.push_back(mlflow);
  Recipe::Callbacks of_recipe;
  runtime.world.agree([&] {
    if (runtime.world.is_root()) of_recipe = spec.recipe->callbacks(runtime.folder.path());
  });
  for (const auto& callback : of_recipe) callbacks.push_back(callback.get());
  return engine::run_training(runtime, origin, spec, model,
                              engine::describe_run(runtime, spec, loaded.lineage), callbacks);
}

/// A requeue would spend its time in the same way.
void fail_for_lack_of_time(const engine::Runtime& runtime, const std::string& limit) {
  runtime.world.agree([&] {
    throw std::runtime_error(fmt::format(
        "train.time_limit={} was over before the first step, {:.3g} s after the start; raise it",
        limit, comm::seconds_since_process_start()));
  });
}

ExitCode conclude(const engine::Runtime& runtime, const engine::Origin& origin,
                  const engine::Resolved& spec, engine::ShardedModel& model,
                  const engine::Outcome& outcome) {
  const engine::Settings& settings = spec.settings;
  const int64_t step = outcome.cursor.step;
  const bool reached_end = outcome.ending == Ending::Reached;
  if (!reached_end && step == origin.cursor.step && !outcome.saved_preparation) {
    if (outcome.ending == Ending::OutOfTime)
      fail_for_lack_of_time(runtime, settings.train.time_limit.value_or(""));
    throw comm::StoppedAtStart{};
  }
  if (!reached_end || step < spec.total_steps) explain_stop(runtime, settings, step);
  if (!reached_end) return stopped_code(settings);
  if (settings.generate.after_training && model.optimizer) {
    print_generation(runtime, spec, model);
  }
  return kDone;
}

}  // namespace

ExitCode train(const engine::Runtime& runtime, const engine::Settings& settings) {
  runtime.folder.claim();
  engine::Origin origin = engine::find_origin(runtime, settings, {.trains = true});
  engine::Resolved spec = engine::resolve(runtime, settings, origin, DataUse::Train);
  if (settings.generate.after_training)
    runtime.world.agree([&] { spec.task().check_generation(settings.generate); });
  if (origin.resuming) {
    compare_with_checkpoint(runtime, origin, spec);
    if (!has_work_left(runtime, origin, spec)) {
      catch_up_mlflow(runtime, origin, spec.settings);
      return kDone;
    }
  }

  telemetry::PhaseLog phases(runtime.device);
  engine::ShardedModel model = engine::build(runtime, spec, phases);
  log_setup(runtime, spec, model);
  warn_of_idle_settings(runtime, spec);
  if (spec.settings.transforms.lora.enabled() && !origin.pretrained_name && !origin.checkpoint)
    runtime.console.warn(
        "lora.rank freezes weights that are random, as model.pretrained is not set");
  const planner::Choices choices =
      planner::preflight({runtime, origin, spec, planner::wanted_attention(runtime, spec)});
  spec.settings.train = choices.train;
  model.attention = choices.attention;
  transforms::checkpoint_activations(*model.module, spec.settings.train.recompute_policy());

  engine::Loaded loaded;
  phases.measure("load", [&] { loaded = engine::load(runtime, origin, spec, model); });
  origin.checkpoint.reset();  // closes its files, which retention may soon remove
  if (origin.resuming && !model.optimizer) return kDone;  // train.steps=0 only tries the load

  open_folder(runtime, origin, spec);
  const auto mlflow = track_in_mlflow(runtime, origin, spec.settings, runtime.folder.config());
  engine::Outcome outcome{.cursor = origin.cursor};
  phases.measure("train", [&] {
    if (model.optimizer)
      outcome = take_steps(runtime, origin, spec, model, loaded, phases, mlflow.get());
  });
  write_summary(runtime, spec, model, outcome, loaded, phases);
  return conclude(runtime, origin, spec, model, outcome);
}

}  // namespace trainer::modes
