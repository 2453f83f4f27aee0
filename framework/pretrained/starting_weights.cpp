#include "framework/pretrained/starting_weights.h"

#include <sstream>

#include "framework/config/yaml.h"

namespace trainer {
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

SourceTypes find_types(const comm::World& world, const StartingWeights& start,
                       const Architecture& architecture, const transforms::Options& options) {
  if (start.pretrained) {
    if (start.must_fetch) start.pretrained->fetch_weights();
    return from_root(world, [&] {
      try {
        return transforms::types_in(
            *start.pretrained->open_weights(architecture, *architecture.build()), "");
      } catch (const InputError&) {
        // A plan needs no weights, and a load names the fault.
        return SourceTypes{.otherwise = declared_dtype(start.config_json)};
      }
    });
  }
  // Fresh weights are only ever read in the type of the activations.
  if (!start.checkpoint) return {.otherwise = start.compute_dtype};
  const transforms::Saved& saved = *start.checkpoint;
  if (start.resuming) return transforms::types_in(*saved.tensors, saved.prefix);
  Console silent(false);
  return transforms::types_in(
      *transforms::as_start_of_new_run(saved, options, *architecture.build(), silent),
      saved.prefix);
}

}  // namespace

void settle_transforms_by_weights(const comm::World& world, Console& console,
                                  const config::Node& config, const StartingWeights& start,
                                  const Architecture& architecture, transforms::Options& options) {
  if (Pretrained* pretrained = start.pretrained; pretrained && pretrained->is_adapter()) {
    const std::string keys = world.ask_root([&] {
      return config::to_yaml(transforms::config_of_adapter(pretrained->open_adapter(architecture),
                                                           *architecture.build(), console));
    });
    const transforms::Saved adapter{.config =
                                        config::parse_yaml(keys, pretrained->adapter_folder())};
    options = transforms::inherit(options, adapter, config);
    pretrained->merges_adapter = !transforms::continues_adapters(adapter, options);
  }
  transforms::check_options(options);
  if (transforms::needs_source_types(options))
    options.source_types = find_types(world, start, architecture, options);
}

}  // namespace trainer
