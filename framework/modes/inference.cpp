#include <cmath>

#include "framework/engine/evaluate.h"
#include "framework/engine/load.h"
#include "framework/engine/state.h"
#include "framework/modes/generation.h"
#include "framework/modes/modes.h"
#include "framework/modes/summary.h"
#include "framework/planner/preflight.h"

namespace trainer::modes {
namespace {

/// Closes the origin's checkpoint, which retention may then remove.
engine::ShardedModel load_for_inference(const engine::Runtime& runtime, engine::Origin& origin,
                                        const engine::Resolved& spec) {
  telemetry::PhaseLog phases(runtime.device);
  engine::ShardedModel model = engine::build(runtime, spec, phases);
  log_setup(runtime, spec, model);
  planner::preflight_weights({runtime, origin, spec});
  engine::load(runtime, origin, spec, model);
  origin.checkpoint.reset();
  return model;
}

void check_same_preprocessor(const engine::Origin& origin, const engine::Resolved& spec) {
  if (!origin.checkpoint) return;
  const std::string saved = engine::provenance_of(*origin.checkpoint).preprocessor;
  if (saved.empty() || saved == spec.task().preprocessor()) return;
  reject("data.tokenizer is not the one that {} was trained with; set it to auto",
         origin.checkpoint->description());
}

}  // namespace

ExitCode eval(const engine::Runtime& runtime, const engine::Settings& settings) {
  engine::Origin origin = engine::find_origin(runtime, settings, {.needs_weights = true});
  const engine::Resolved spec = engine::resolve(runtime, settings, origin, DataUse::Evaluate);
  runtime.world.agree([&] { check_same_preprocessor(origin, spec); });
  runtime.world.agree([&] {
    if (origin.resuming || !settings.train.objective.trains_on_preferences()) return;
    reject(
        "train.objective: a model that no run has tuned is its own reference, so its loss is ln 2 "
        "on "
        "any pairs; set run.dir to the run, or train.objective=lm");
  });
  engine::ShardedModel model = load_for_inference(runtime, origin, spec);
  engine::complete_reference(runtime, spec, model, origin.cursor.step, [] { return false; });
  const telemetry::Evaluation result = engine::evaluate(runtime, spec, model).value();
  runtime.world.agree([&] {
    if (!std::isfinite(result.loss))
      throw std::runtime_error("the loss is not finite; look at the weights");
  });
  std::string line = fmt::format(R"({{"loss": {}, "tokens": {})", result.loss, result.tokens);
  for (const auto& [name, value] : result.scores)
    line += fmt::format(R"(, "{}": {})", name,
                        std::isfinite(value) ? fmt::format("{}", value) : "null");
  runtime.console.result(line + "}\n");
  return kDone;
}

ExitCode generate(const engine::Runtime& runtime, const engine::Settings& settings) {
  engine::Origin origin = engine::find_origin(runtime, settings, {.needs_weights = true});
  const engine::Resolved spec = engine::resolve(runtime, settings, origin, DataUse::Placeholder);
  runtime.world.agree([&] { spec.task().check_generation(settings.generate); });
  engine::ShardedModel model = load_for_inference(runtime, origin, spec);
  print_generation(runtime, spec, model);
  return kDone;
}

}  // namespace trainer::modes
