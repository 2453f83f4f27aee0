#include <nlohmann/json.hpp>

#include "framework/config/yaml.h"
#include "framework/engine/draft_folder.h"
#include "framework/engine/modes.h"
#include "framework/engine/pretrained.h"
#include "framework/engine/resume.h"
#include "framework/engine/state.h"
#include "framework/weights/loader.h"
#include "framework/weights/model_files.h"
#include "framework/weights/pretrained.h"
#include "framework/weights/safetensors_writer.h"

namespace trainer::engine {
namespace {

using config::Node;
using nlohmann::json;

json to_json(const Node& node) {
  if (node.kind() == Node::Kind::Bool) return node.boolean();
  if (node.kind() == Node::Kind::Int) return node.integer();
  if (node.is_number()) return node.number();
  if (node.is_null()) return nullptr;
  if (!node.is_list() && !node.is_map()) return node.text();
  json all = node.is_list() ? json::array() : json::object();
  for (const Node& item : node.items()) all.push_back(to_json(item));
  for (const auto& [key, value] : node.entries()) all[key] = to_json(value);
  return all;
}

Exported describe(Job& job) {
  const bool is_pretrained = !job.pretrained_config.empty();
  Node config =
      is_pretrained ? config::parse_json(job.pretrained_config, "config.json") : Node::map();
  config::Schema schema;
  job.recipe->declare(schema.root());
  const Node declared = schema.dump();
  for (const auto& [key, value] : declared.entries()) config.set(key, value);
  config.set("model_type", *job.resolved.find("model.recipe"));
  for (const char* spelling : {"dtype", "torch_dtype"}) {
    config.set(spelling,
               ExportOptions::kTypeNames.at(static_cast<size_t>(job.settings.exporting.dtype)));
  }
  config.erase("transformers_version");  // of the original's writer
  return job.recipe->to_transformers(std::move(config), is_pretrained);
}

std::unique_ptr<weights::Source> open_weights(Job& job) {
  if (job.pretrained) return job.pretrained->open_weights(*job.recipe);
  return weights::renamed(job.checkpoint, [](const std::string& name) {
    return name.starts_with(kWeightPrefix) ? std::optional(name.substr(kWeightPrefix.size()))
                                           : std::nullopt;
  });
}

void write_folder(Job& job, const std::filesystem::path& folder) {
  const std::unique_ptr<weights::Source> source = open_weights(job);
  weights::check_tensors(*source, weight_pieces(job, ""), [](const std::string&) { return false; });
  job.console.info("weights from {}", source->description());

  Exported exported = describe(job);
  if (exported.files.empty())
    job.console.warn("this model has no tokenizer that Transformers reads, so none is exported");
  exported.files[std::string(weights::kConfigFile)] = to_json(exported.config).dump(2) + "\n";
  std::map<std::string, Shape> tensors;
  for (const nn::Parameter* parameter : exported.model->parameters()) {
    for (const nn::NamedTensor& part : parameter->parts()) tensors[part.name] = part.shape;
  }

  constexpr std::array kTypes{DType::F32, DType::BF16, DType::F16};
  DraftFolder draft(folder, std::string(weights::kSingleFile));
  for (const auto& [name, text] : exported.files) draft.write(name, text);
  weights::write_safetensors(*source, tensors,
                             kTypes.at(static_cast<size_t>(job.settings.exporting.dtype)),
                             draft.main_file());
  draft.commit();
}

}  // namespace

ExitCode export_model(Job& job) {
  const std::filesystem::path folder = job.settings.exporting.dir.value_or("");
  const auto on_root = [&](const std::function<void()>& work) {
    job.world.agree([&] {
      if (job.world.is_root()) work();
    });
  };
  on_root([&] { DraftFolder::check_free(folder); });
  if (job.pretrained) job.pretrained->fetch_weights();
  reading_checkpoint(job, [&] { on_root([&] { write_folder(job, folder); }); });
  job.console.info("wrote {}", folder.string());
  return kDone;
}

}  // namespace trainer::engine
