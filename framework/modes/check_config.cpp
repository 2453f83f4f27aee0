// What can be told of a config before any file is opened.

#include "framework/engine/settings.h"
#include "framework/modes/run.h"
#include "framework/parallel/partition.h"
#include "framework/transforms/transforms.h"

namespace trainer::modes {
namespace {

/// Null if the model is described by files: pretrained weights, a checkpoint or the data.
std::unique_ptr<nn::Model> build_from_config(const config::Node& config, engine::Settings settings,
                                             const Recipes& recipes) {
  const bool is_fresh = settings.mode == engine::Mode::Train || settings.mode == engine::Mode::Plan;
  if (!is_fresh || settings.model.pretrained || !settings.model.recipe) return nullptr;
  settings.data.path.clear();
  // Any vocabulary will do for one that the text decides.
  if (settings.data.tokenizer == "chars") settings.data.tokenizer = "bytes";
  const auto opened = [&](data::Options options) {
    auto recipe = engine::make_recipe(recipes, *settings.model.recipe, "model.recipe");
    config::Schema schema;
    recipe->declare(schema.section("model"));
    schema.bind_known(config);
    recipe->task().open_data(options, DataUse::Placeholder);
    return recipe;
  };
  std::unique_ptr<Recipe> recipe;
  config::Problems problems;
  problems.check([&] { recipe = opened(settings.data); });
  if (!recipe) {
    // The recipe may only miss its data. If another length will do, the length is at fault.
    settings.data.seq_len.reset();
    config::Problems().check([&] { recipe = opened(settings.data); });
    if (recipe) problems.raise();
    return nullptr;
  }
  return recipe->build();
}

void try_layout(nn::Model& model, const engine::Reading& reading) {
  const engine::Settings& settings = reading.settings;
  if (comm::World::under_launcher() || !reading.knows({"parallel", "launcher.nproc", "plan"}))
    return;
  const auto per_node = static_cast<int>(settings.launcher.nproc);
  const auto ranks = static_cast<int>(
      settings.mode == engine::Mode::Plan ? settings.plan.world_size.value_or(per_node) : per_node);
  config::Problems problems;
  problems.check([&] { parallel::check_layout(model, settings.parallel, ranks); });
  if (settings.parallel.fits(ranks) && reading.knows({"fsdp.shard_size"}))
    problems.check([&] { settings.parallel.layout(settings.fsdp, 0, ranks, per_node); });
  problems.raise();
}

}  // namespace

std::vector<config::KeyInfo> known_keys(const Recipes& recipes, const std::string& recipe) {
  return engine::list_keys(recipes, recipe);
}

int64_t validate(const config::Node& config, const Recipes& recipes,
                 const std::vector<std::string>& doubtful) {
  const engine::Settings settings = engine::read_settings(config, recipes, doubtful);
  const engine::Mode mode = settings.mode;
  return mode == engine::Mode::Plan || mode == engine::Mode::Export || mode == engine::Mode::Prepare
             ? 1
             : settings.launcher.nproc;
}

void check_model_config(const config::Node& config, const Recipes& recipes,
                        const std::vector<std::string>& doubtful) {
  config::Problems told_by_validate;
  const engine::Reading reading =
      engine::read_what_binds(config, recipes, doubtful, told_by_validate);
  if (!reading.knows({"mode", "model", "data.seq_len", "data.tokenizer"})) return;
  const auto model = build_from_config(config, reading.settings, recipes);
  if (!model) return;
  config::Problems problems;
  problems.check([&] { try_layout(*model, reading); });
  if (reading.knows({"lora"})) {
    for (const auto& transform : transforms::make_transforms(reading.settings.transforms, {}, {}))
      problems.check([&] { transform->check(*model); });
  }
  problems.raise();
}

}  // namespace trainer::modes
