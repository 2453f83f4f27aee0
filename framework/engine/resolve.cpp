#include "framework/engine/resolve.h"

#include <cmath>

#include "framework/config/yaml.h"
#include "framework/engine/open_data.h"
#include "framework/engine/starting_weights.h"
#include "framework/engine/state.h"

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

  std::optional<Inherited> find_inherited(const std::string& config_json) const {
    const ModelOptions& options = spec.settings.model;
    const auto text_of = [](const config::Node* node) { return node ? node->text() : ""; };
    if (origin.checkpoint) {
      if (continues_training() && !options.pretrained && options.recipe) return std::nullopt;
      const config::Node saved = provenance_of(*origin.checkpoint).config;
      const config::Node* model = saved.find("model");
      return Inherited{origin.checkpoint->description(), text_of(saved.find("model.recipe")),
                       model ? *model : config::Node::map()};
    }
    if (!origin.pretrained) return std::nullopt;
    const std::string source = origin.pretrained->folder() / "config.json";
    const config::Node model = config::parse_json(config_json, source);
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

  /// Whether the load can make the weights for `ours` of those for `theirs`.
  bool can_be_derived(const std::string& key, const config::Node& ours,
                      const config::Node& theirs) const {
    if (key == "model.vocab_size") return !origin.resuming && ours.integer() > theirs.integer();
    return key == "model.tie_word_embeddings" && origin.pretrained && !ours.boolean();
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
    if (const config::Node* tied = theirs.find("model.tie_word_embeddings");
        tied && origin.pretrained)
      origin.pretrained->config_ties_embeddings = tied->boolean();

    config::Node explicit_keys = config::Node::map();
    for (const auto& [key, value] : config::leaves(runtime.config)) {
      if (!value.is_null()) explicit_keys.set(key, value);
    }
    schema.bind_known(explicit_keys);
    if (continues_training()) return;  // the rules of resuming apply instead
    for (const auto& [key, ours] : config::leaves(schema.dump())) {
      const config::Node& original = *theirs.find(key);
      if (ours == original || original.is_null() || can_be_derived(key, ours, original) ||
          spec.recipe->is_adjustable(key.substr(key.find('.') + 1)))
        continue;
      reject("{} is {} ({}), but {} has {}; remove the key, or give it that value", key,
             ours.text(), runtime.config.find(key)->origin(), inherited.source, original.text());
    }
  }

  /// The size that a run's tokenizer gave must hold, though a later release finds more tokens in
  /// it.
  void keep_vocabulary_size(config::Schema& schema) const {
    const config::Node* given = runtime.config.find("model.vocab_size");
    if (given && !given->is_null()) return;
    const config::Node saved = provenance_of(*origin.checkpoint).config;
    if (const config::Node* size = saved.find("model.vocab_size"))
      schema.bind_known(under_model(config::Node::map({{"vocab_size", *size}})));
  }

  void settle_tied_head(config::Schema& schema) const {
    if (!origin.pretrained || !origin.pretrained->config_ties_embeddings) return;
    if (!runtime.is_simulated()) origin.pretrained->fetch_weights();
    if (!origin.pretrained->stores_untied_head(*spec.recipe)) return;
    if (const config::Node* given = runtime.config.find("model.tie_word_embeddings");
        given && *given == config::Node(true)) {
      reject(
          "model.tie_word_embeddings is true ({}), but the head of {} differs from its embedding; "
          "remove the key",
          given->origin(), origin.pretrained->folder().string());
    }
    runtime.console.info(
        "config.json ties the head to the embedding, but their weights differ, so they stay "
        "untied, as in Transformers");
    schema.bind_known(under_model(config::Node::map({{"tie_word_embeddings", false}})));
  }

  void warn_of_replaced_tokenizer(const std::string& saved) const {
    const std::string& choice = spec.settings.data.tokenizer;
    if (origin.resuming || choice == "auto") return;
    if (origin.pretrained ? !origin.pretrained->read("tokenizer.json")
                          : saved.empty() || saved == spec.recipe->preprocessor())
      return;
    runtime.console.warn(
        "data.tokenizer={} replaces the pretrained model's, and its ids may mean other things; "
        "auto keeps the model's",
        choice);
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
  void choose_recipe(const std::string& config_json, config::Schema& schema) const {
    std::optional<std::string>& name = spec.settings.model.recipe;
    const std::optional<Inherited> inherited = find_inherited(config_json);
    if (inherited && name && *name != inherited->recipe) {
      reject("model.recipe is {}, but {} is a {} model; remove model.recipe", *name,
             inherited->source, inherited->recipe);
    }
    if (inherited) name = inherited->recipe;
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
      schema.bind(named);
      if (origin.resuming) keep_vocabulary_size(schema);
    }
  }

  /// Returns the one that the checkpoint has, if any.
  std::string load_preprocessor() const {
    std::string saved = origin.checkpoint ? provenance_of(*origin.checkpoint).preprocessor : "";
    spec.recipe->restore_preprocessor(saved);
    if (origin.pretrained &&
        (!runtime.is_simulated() || spec.recipe->preprocessor_decides_shapes())) {
      spec.recipe->read_preprocessor(
          spec.settings.data,
          [&](const std::string& file) { return origin.pretrained->read(file); },
          origin.pretrained->folder());
    }
    if (continues_training() && origin.resumes_older_rules() && !saved.empty())
      add_unread_tokens(saved);
    return saved;
  }

  /// Release 0.1 did not read or store added_tokens.json, so only the model's folder can tell.
  void add_unread_tokens(const std::string& saved) const {
    const std::string name = origin.pretrained_name.value_or("");
    const bool has_file = runtime.world.root_confirms([&] {
      std::error_code absent;
      return !name.empty() && exists(std::filesystem::path(name) / "added_tokens.json", absent);
    });
    if (!has_file) return;
    Pretrained folder(runtime.world, runtime.console, name);
    spec.recipe->read_preprocessor(
        spec.settings.data, [&](const std::string& file) { return folder.read(file); }, name);
    if (!has_unread_tokens(spec.recipe->preprocessor())) spec.recipe->restore_preprocessor(saved);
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
  std::string config_json;
  if (origin.checkpoint) config_json = provenance_of(*origin.checkpoint).pretrained_config;
  if (origin.pretrained) config_json = origin.pretrained->read_config();
  config::Schema schema;
  spec.settings.model.pretrained = origin.pretrained_name;
  steps.choose_recipe(config_json, schema);
  steps.settle_transforms();
  const std::string saved_preprocessor = steps.load_preprocessor();
  spec.lineage = trace_lineage(runtime, origin, spec.settings.data, std::move(config_json));
  spec.data = open_data(runtime, origin, *spec.recipe,
                        data_options(runtime, spec.settings, spec.lineage), use);
  if (!runtime.is_simulated()) steps.warn_of_replaced_tokenizer(saved_preprocessor);
  for (const std::string& note : spec.data.notes) runtime.console.info("{}", note);
  steps.settle_tied_head(schema);
  settle_transforms_by_weights(runtime, origin, spec);
  spec.config = schema.dump();
  if (use == DataUse::Train || runtime.is_simulated())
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
