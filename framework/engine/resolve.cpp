#include "framework/engine/resolve.h"

#include <cmath>

#include "framework/base/credentials.h"
#include "framework/config/yaml.h"
#include "framework/engine/devices.h"
#include "framework/engine/open_data.h"
#include "framework/engine/state.h"
#include "framework/pretrained/derived.h"
#include "framework/pretrained/starting_weights.h"

namespace trainer::engine {
namespace {

/// An architecture that comes with weights.
struct Inherited {
  std::string source;
  std::string recipe;
  config::Node model;
  bool is_config_json = false;
};

config::Node under_model(config::Node model) {
  return config::Node::map({{"model", std::move(model)}});
}

/// The steps that fill in `spec`.
struct Resolver {
  bool continues_training() const { return origin.resuming && spec.use == DataUse::Train; }

  std::optional<Inherited> find_inherited() const {
    const ModelOptions& options = spec.settings.model;
    const config::Node& model = spec.inherited_model;
    if (origin.checkpoint) {
      if (continues_training() && !options.pretrained && options.recipe) return std::nullopt;
      const config::Node* recipe = model.find("recipe");
      return Inherited{origin.checkpoint->description(), recipe ? recipe->text() : "", model};
    }
    if (!origin.pretrained) return std::nullopt;
    const std::string source = origin.pretrained->folder() / "config.json";
    if (!model.find("model_type"))
      reject("{} has no model_type, so it is not a Transformers model's config", source);
    return Inherited{source, model.find("model_type")->text(), model, true};
  }

  /// The config must give what a translated config.json leaves as `???`.
  void fill_gaps(Inherited& inherited) const {
    for (const auto& [key, value] : config::leaves(inherited.model)) {
      if (!value.is_missing()) continue;
      const config::Node* given = runtime.config.find("model." + key);
      if (!given || given->is_null()) {
        reject("{0} has no {1}; add it there, or add model.{1}=... to the command",
               inherited.source, key);
      }
      inherited.model.set(key, *given);
    }
  }

  /// Binds the inherited options, then those of the config, which must not contradict them.
  void bind_inherited(Inherited inherited) const {
    config::Schema schema;
    spec.recipe->declare(schema.section("model"));
    if (inherited.is_config_json) {
      spec.recipe->translate(inherited.model);
      fill_gaps(inherited);
    }
    schema.bind_known(under_model(inherited.model));
    const config::Node theirs = schema.dump();
    // A config.json may nest it, or leave it to the family's default.
    if (const config::Node* size = theirs.find("model.vocab_size");
        size && inherited.is_config_json)
      spec.inherited_model.set("vocab_size", *size);
    if (origin.pretrained && theirs.find("model"))
      note_stored_layout(*origin.pretrained, *theirs.find("model"));
    config::Node explicit_keys = config::Node::map();
    for (const auto& [key, value] : config::leaves(runtime.config)) {
      if (!value.is_null()) explicit_keys.set(key, value);
    }
    if (config::Node* overrides = explicit_keys.find("model");
        overrides && theirs.find("model") && !origin.resuming)
      spec.recipe->complete_overrides(*theirs.find("model"), *overrides);
    schema.bind_known(explicit_keys);
    if (continues_training()) return;  // the rules of resuming apply instead
    for (const auto& [key, ours] : config::leaves(schema.dump())) {
      const config::Node& original = *theirs.find(key);
      if (ours == original || original.is_null() ||
          (!origin.resuming &&
           can_derive_weights(key, ours, original, origin.pretrained != nullptr)) ||
          spec.recipe->is_adjustable(key.substr(key.find('.') + 1)))
        continue;
      reject("{} is {} ({}), but {} has {}; remove the key, or give it that value", key,
             ours.text(), runtime.config.find(key)->origin(), inherited.source, original.text());
    }
  }

  /// A job that only reads a run may not contradict the transforms that shaped its weights.
  void settle_transforms() const {
    if (!origin.checkpoint) return;
    const transforms::Saved saved = origin.saved();
    transforms::Options& options = spec.settings.transforms;
    options = transforms::inherit(options, saved, runtime.config);
    const std::string change = origin.resuming ? transforms::change_since(saved, options) : "";
    if (change.empty()) return;
    if (continues_training()) return transforms::check_resumable(saved, options);
    reject("this job differs from the run in {} ({}); remove the key, or give it the run's value",
           origin.checkpoint->description(), change);
  }

  /// Makes the recipe, and declares and binds all keys.
  void choose_recipe(config::Schema& schema) const {
    std::optional<std::string>& name = spec.settings.model.recipe;
    const std::optional<Inherited> inherited = find_inherited();
    if (inherited && name && *name != inherited->recipe &&
        (origin.resuming ||
         !make_recipe(runtime.recipes, *name, "model.recipe")->loads(inherited->recipe))) {
      reject("model.recipe is {}, but {} is a {} model; remove model.recipe", *name,
             inherited->source, inherited->recipe);
    }
    if (inherited && !name) name = inherited->recipe;
    if (!name) reject("model: none is chosen; set model=NAME, model.recipe or model.pretrained");
    spec.recipe =
        make_recipe(runtime.recipes, *name, inherited ? inherited->source : "model.recipe");

    spec.settings.declare(schema.root());
    spec.recipe->declare(schema.section("model"));
    config::Node named = without_unused_data(runtime.config);
    named.set("model.recipe", *name);
    if (inherited) {
      read_settings(named, runtime.recipes);  // now that the recipe is known, so are its keys
      bind_inherited(*inherited);
    } else {
      if (!origin.resuming)
        spec.recipe->complete_overrides(config::Node::map(), *named.find("model"));
      schema.bind(named);
      if (origin.resuming)
        schema.bind_known(under_model(keys_settled_by_data(spec.inherited_model, runtime.config)));
    }
  }

  /// Gives the task and the lineage what comes with the weights. A plan downloads it only if it
  /// must.
  void inherit() const {
    const bool reads_files =
        !runtime.is_simulated() || spec.task().plan_reads_data(spec.settings.data);
    const std::string name = origin.pretrained_name.value_or("");
    Inheritance inheritance{origin.checkpoint ? &origin.checkpoint->scalars() : nullptr,
                            origin.resuming};
    inheritance.source = origin.pretrained ? origin.pretrained->folder().string() : name;
    if (origin.pretrained && reads_files)
      inheritance.read = std::bind_front(&Pretrained::read, origin.pretrained);
    if (continues_training() && origin.resumes_older_rules() && !name.empty())
      inheritance.read_original = folder_reader(runtime.world, name);
    spec.task().inherit(spec.settings.data, inheritance);
    if (!reads_files) return;
    trace_lineage(runtime.world,
                  {origin.pretrained.get(), name, inheritance.checkpoint, origin.resuming},
                  spec.settings.data, spec.lineage);
  }

  void read_inherited_config() const {
    std::string& config_json = spec.lineage.config_json;
    if (origin.pretrained) {
      config_json = origin.pretrained->read_config();
      spec.inherited_model =
          config::parse_json(config_json, origin.pretrained->folder() / "config.json");
    }
    if (!origin.checkpoint) return;
    const Provenance saved = provenance_of(*origin.checkpoint);
    config_json = saved.pretrained_config;
    if (const config::Node* model = saved.config.find("model")) spec.inherited_model = *model;
    if (origin.resuming) spec.resumed_config = saved.config;
  }

  const Runtime& runtime;
  const Origin& origin;
  Resolved& spec;
};

}  // namespace

Resolved resolve(const Runtime& runtime, const Settings& settings, const Origin& origin,
                 DataUse use) {
  Resolved spec{.settings = settings, .use = use};
  const Resolver steps{runtime, origin, spec};
  config::Schema schema;
  spec.settings.model.pretrained = origin.pretrained_name;
  steps.read_inherited_config();
  steps.choose_recipe(schema);
  steps.settle_transforms();
  data::Options& data = spec.settings.data;
  equip_data_options(runtime, origin, use, spec.settings);
  if (origin.resuming) spec.task().resume(spec.resumed_config, data);
  steps.inherit();
  spec.lineage.inform(data);
  spec.data = open_data(runtime, origin, spec.task(), data, use);
  for (const std::string& warning : spec.data.warnings) runtime.console.warn("{}", warning);
  for (const std::string& note : spec.data.notes) runtime.console.info("{}", note);
  if (origin.pretrained) {
    schema.bind_known(
        under_model(keys_settled_by_weights(*origin.pretrained, *spec.recipe, runtime.config,
                                            !runtime.is_simulated(), runtime.console)));
  }
  const StartingWeights start{
      .pretrained = origin.pretrained.get(),
      .config_json = spec.lineage.config_json,
      .must_fetch = use == DataUse::Train || use == DataUse::Evaluate,
      .checkpoint = origin.checkpoint ? std::optional(origin.saved()) : std::nullopt,
      .resuming = origin.resuming,
      .compute_dtype = compute_dtype(spec.settings, runtime.device)};
  settle_transforms_by_weights(runtime.world, runtime.console, runtime.config, start, *spec.recipe,
                               spec.settings.transforms);
  spec.config = schema.dump();
  if (const auto& uri = spec.settings.mlflow_uri)
    spec.config.set("run.mlflow_uri", hide_credentials(*uri, ""));
  if (use == DataUse::Train || use == DataUse::Plan)
    spec.total_steps = total_steps(spec.settings.train, spec.data.train->size(), origin.cursor);
  return spec;
}

int64_t total_steps(const TrainOptions& train, int64_t samples_in_epoch, const Cursor& cursor) {
  if (train.steps) return *train.steps;
  const double samples = train.epochs.value_or(1) * static_cast<double>(samples_in_epoch);
  // From the cursor, since the steps so far may have had another batch size.
  const int64_t left =
      std::max<int64_t>(0, static_cast<int64_t>(std::ceil(samples)) - cursor.samples);
  return cursor.step + ceil_div(left, train.global_batch_size);
}

}  // namespace trainer::engine
