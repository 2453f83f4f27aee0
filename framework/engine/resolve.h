#pragma once

#include "framework/engine/origin.h"
#include "framework/pretrained/lineage.h"

namespace trainer::engine {

/// All that is to be built and run, with nothing left open.
struct Resolved {
  Settings settings;
  std::shared_ptr<Recipe> recipe;
  DataUse use;
  data::Splits data;
  config::Node config;  ///< Every stored key, with the architecture spelled out.
  /// The `model` keys, or the config.json, of the weights that the job starts from; or no keys.
  config::Node inherited_model = config::Node::map();
  /// On a resume, the run's config as this release spells it.
  config::Node resumed_config;
  Lineage lineage;
  int64_t total_steps = 0;  ///< Of the schedule; 0 for a job that does not train.

  Task& task() const { return recipe->task(); }
  /// The step after which this job stops.
  int64_t last_step() const {
    return std::min(total_steps, settings.train.stop_at_step.value_or(total_steps));
  }
};

/// Chooses the recipe, gives it its options, from the origin and then from the config, and opens
/// its data. Collective.
Resolved resolve(const Runtime& runtime, const Settings& settings, const Origin& origin,
                 DataUse use);

/// The length of the schedule, for a run that has come to `cursor`.
int64_t total_steps(const TrainOptions& train, int64_t samples_in_epoch, const Cursor& cursor);

}  // namespace trainer::engine
