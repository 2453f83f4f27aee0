#include "framework/engine/export_adapter.h"

#include <set>

#include "framework/engine/adapters.h"
#include "framework/engine/state.h"
#include "framework/passes/lora.h"
#include "framework/weights/hub_id.h"
#include "framework/weights/model_files.h"
#include "framework/weights/pretrained.h"

namespace trainer::engine {
namespace {

using config::Node;

void name_base(const Job& job, Node& config) {
  const Node saved = provenance_of(*job.checkpoint).config;
  const Node* pretrained = saved.find("model.pretrained");
  const std::string name = pretrained && !pretrained->is_null() ? pretrained->text() : "";
  std::error_code unknown;
  if (const auto id = weights::HubId::parse(name)) {
    config.set("base_model_name_or_path", id->repository);
    if (id->revision != weights::HubId::kMain) config.set("revision", id->revision);
  } else if (!name.empty() && exists(std::filesystem::path(name) / weights::kConfigFile, unknown)) {
    config.set("base_model_name_or_path", name);
  } else {
    config.set("base_model_name_or_path", {});
    job.console.warn(
        "no Transformers model is known to have the weights that these adapters were trained on; "
        "export.lora=base writes one");
  }
}

}  // namespace

std::unique_ptr<weights::Source> open_adapters(const Job& job) {
  return weights::renamed(job.checkpoint, [](const std::string& name) {
    return name.starts_with(kWeightPrefix) && is_adapter(name)
               ? std::optional("base_model.model." + name.substr(kWeightPrefix.size()))
               : std::nullopt;
  });
}

Node describe_adapters(const Job& job, const Node& model_config) {
  const passes::LoraOptions options = saved_lora(job);
  std::set<std::string> targets(options.targets.begin(), options.targets.end());
  const bool is_all = targets.erase(passes::LoraOptions::kAllLinear) > 0;
  bool input_major = false;
  for (const passes::LoraTarget& target : passes::find_lora_targets(*job.model, options)) {
    input_major = target.linear->projection().input_major;
    for (const std::string& layer : target.layers) {
      if (is_all) targets.insert(layer.substr(layer.rfind('.') + 1));
    }
  }
  const Node* architecture = model_config.find("architectures.0");
  const bool is_causal = architecture && (architecture->text().ends_with("ForCausalLM") ||
                                          architecture->text().ends_with("LMHeadModel"));
  Node config =
      Node::map({{"peft_type", "LORA"},
                 {"task_type", is_causal ? Node("CAUSAL_LM") : Node()},
                 {"r", options.rank},
                 {"lora_alpha", options.alpha ? Node(*options.alpha) : Node(options.rank)},
                 {"lora_dropout", options.dropout},
                 {"target_modules", Node::list(Node::List(targets.begin(), targets.end()))},
                 {"fan_in_fan_out", input_major},
                 {"bias", "none"},
                 {"inference_mode", true}});
  name_base(job, config);
  return config;
}

}  // namespace trainer::engine
