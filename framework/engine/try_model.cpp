#include "framework/engine/settings.h"
#include "framework/parallel/partition.h"

namespace trainer::engine {
namespace {

/// Null if the model is described by files: pretrained weights, a checkpoint or the data.
std::unique_ptr<nn::Model> build_from_config(const config::Node& config, Settings settings,
                                             const Recipes& recipes) {
  const bool is_fresh = settings.mode == Mode::Train || settings.mode == Mode::Plan;
  if (!is_fresh || settings.model.pretrained || !settings.model.recipe) return nullptr;
  const auto recipe = make_recipe(recipes, *settings.model.recipe, "model.recipe");
  config::Schema schema;
  recipe->declare(schema.section("model"));
  schema.bind_known(config);
  settings.data.path.clear();
  // Any vocabulary will do for one that the text decides.
  if (settings.data.tokenizer == "chars") settings.data.tokenizer = "bytes";
  try {
    recipe->open_data(settings.data, DataUse::Placeholder);
  } catch (const InputError&) {
    return nullptr;
  }
  return recipe->build();
}

}  // namespace

void try_model(const config::Node& config, const Recipes& recipes) {
  const Settings settings = read_settings(config, recipes);
  const auto model = build_from_config(config, settings, recipes);
  if (!model || parallel::World::under_launcher()) return;
  const int64_t ranks = settings.mode == Mode::Plan
                            ? settings.plan_world_size.value_or(settings.launcher.nproc)
                            : settings.launcher.nproc;
  parallel::check_layout(*model, settings.parallel, static_cast<int>(ranks));
}

}  // namespace trainer::engine
