#include "framework/engine/starting_weights.h"

#include <sstream>

#include "framework/config/yaml.h"
#include "framework/engine/devices.h"
#include "framework/engine/state.h"

namespace trainer::engine {
namespace {

using transforms::SourceTypes;

/// What Transformers noted when it saved the weights.
DType declared_dtype(const std::string& config_json) {
  const config::Node config = config::parse_json(config_json, "config.json");
  const config::Node* name = config.find(config.find("dtype") ? "dtype" : "torch_dtype");
  for (const DType dtype : {DType::BF16, DType::F16}) {
    if (name && name->text() == name_of(dtype)) return dtype;
  }
  return DType::F32;
}

/// Rank 0 may be the only one to see the files.
SourceTypes from_root(const comm::World& world, const std::function<SourceTypes()>& find) {
  std::istringstream lines(world.ask_root([&] {
    const SourceTypes types = find();
    std::string text = fmt::format("{}\n", static_cast<int>(types.otherwise));
    for (const auto& [name, dtype] : types.by_name)
      text += fmt::format("{}:{}\n", static_cast<int>(dtype), name);
    return text;
  }));
  int dtype = 0;
  lines >> dtype;
  SourceTypes types{.otherwise = static_cast<DType>(dtype)};
  for (std::string name; lines >> dtype && std::getline(lines.ignore(), name);)
    types.by_name[name] = static_cast<DType>(dtype);
  return types;
}

SourceTypes types_of_pretrained(const Runtime& runtime, Pretrained& pretrained,
                                const Resolved& spec) {
  if (spec.use == DataUse::Train || spec.use == DataUse::Evaluate) pretrained.fetch_weights();
  return from_root(runtime.world, [&] {
    try {
      return transforms::types_in(*pretrained.open_weights(*spec.recipe, *spec.recipe->build()),
                                  "");
    } catch (const InputError&) {
      // A plan needs no weights, and a load names the fault.
      return SourceTypes{.otherwise = declared_dtype(spec.lineage.config_json)};
    }
  });
}

SourceTypes find_types(const Runtime& runtime, const Origin& origin, const Resolved& spec) {
  if (origin.pretrained) return types_of_pretrained(runtime, *origin.pretrained, spec);
  // Fresh weights are only ever read in the type of the activations.
  if (!origin.checkpoint) return {.otherwise = compute_dtype(spec.settings, runtime.device)};
  if (origin.resuming) return transforms::types_in(*origin.checkpoint, kWeightPrefix);
  Console silent(false);
  return transforms::types_in(
      *transforms::as_start_of_new_run(origin.saved(), spec.settings.transforms,
                                       *spec.recipe->build(), silent),
      kWeightPrefix);
}

void inherit_from_adapter(const Runtime& runtime, Pretrained& pretrained, Resolved& spec) {
  const std::string keys = runtime.world.ask_root([&] {
    return config::to_yaml(transforms::config_of_adapter(pretrained.open_adapter(*spec.recipe),
                                                         *spec.recipe->build(), runtime.console));
  });
  const transforms::Saved adapter{.config = config::parse_yaml(keys, pretrained.adapter_folder())};
  transforms::Options& options = spec.settings.transforms;
  options = transforms::inherit(options, adapter, runtime.config);
  pretrained.merges_adapter = !transforms::continues_adapters(adapter, options);
}

}  // namespace

void settle_transforms_by_weights(const Runtime& runtime, const Origin& origin, Resolved& spec) {
  if (origin.pretrained && origin.pretrained->is_adapter())
    inherit_from_adapter(runtime, *origin.pretrained, spec);
  transforms::Options& options = spec.settings.transforms;
  transforms::check_options(options);
  if (transforms::needs_source_types(options))
    options.source_types = find_types(runtime, origin, spec);
}

}  // namespace trainer::engine
