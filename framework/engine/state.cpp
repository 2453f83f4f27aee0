#include "framework/engine/state.h"

#include "framework/config/yaml.h"
#include "framework/runs/command_line.h"

namespace trainer::engine {
namespace {

template <class Map>
const auto& entry(const checkpoint::Reader& checkpoint, const Map& values,
                  const std::string& name) {
  const auto found = values.find(name);
  if (found == values.end())
    reject("{} is not a training run's checkpoint: it has no '{}'", checkpoint.description(), name);
  return found->second;
}

}  // namespace

std::vector<Piece> weight_pieces(nn::Model& model, Device& device, const std::string& prefix) {
  std::vector<Piece> pieces;
  for (nn::Parameter* parameter : model.parameters())
    parameter->publish(
        prefix, [parameter, &device] { return parameter->master(device); }, pieces);
  return pieces;
}

std::vector<Piece> state_pieces(const Runtime& runtime, const ShardedModel& model) {
  std::vector<Piece> pieces = weight_pieces(*model.module, runtime.device, kWeightPrefix);
  model.optimizer->publish(pieces);
  for (const auto& transform : model.transforms)
    transform->publish(runtime.layout.ranks, runtime.layout.rank, pieces);
  return pieces;
}

Scalars describe_run(const Runtime& runtime, const Resolved& spec, const Lineage& lineage) {
  Scalars run;
  run.counters = {{"data_rules", kDataRules}};
  run.texts = {{"arguments", runs::recorded_arguments(runtime.command)},
               {"data_fingerprint", spec.data.fingerprint},
               {"preprocessor", spec.task().preprocessor()}};
  spec.task().save(run);
  lineage.save(run);
  return run;
}

State collect_state(const Runtime& runtime, const ShardedModel& model, Scalars run,
                    const Cursor& cursor) {
  run.counters["samples"] = cursor.samples;
  if (model.reference()) run.texts[kReference] = model.reference()->serialized();
  run.texts["config"] = config::to_yaml(runtime.folder.config());
  return {state_pieces(runtime, model), std::move(run)};
}

Provenance provenance_of(const checkpoint::Reader& checkpoint) {
  const auto text = [&](const std::string& name) {
    return entry(checkpoint, checkpoint.scalars().texts, name);
  };
  return {
      config::parse_yaml(text("config"), checkpoint.description()), text("arguments"),
      text("data_fingerprint"), text("preprocessor"),
      checkpoint.scalars().texts.contains("pretrained_config") ? text("pretrained_config") : ""};
}

int64_t samples_of(const checkpoint::Reader& checkpoint) {
  return entry(checkpoint, checkpoint.scalars().counters, "samples");
}

}  // namespace trainer::engine
