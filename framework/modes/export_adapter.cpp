#include "framework/modes/export_adapter.h"

#include <algorithm>
#include <set>

#include "framework/hub/id.h"
#include "framework/nn/moe.h"
#include "framework/nn/token_tables.h"
#include "framework/transforms/saved_lora.h"
#include "framework/weights/initializer.h"
#include "framework/weights/model_files.h"
#include "framework/weights/peft_adapter.h"
#include "framework/weights/pretrained.h"

namespace trainer::modes {
namespace {

using config::Node;

constexpr std::string_view kOwnPrefix = "model.";

std::string under(const std::string& prefix, const std::string& name) {
  return name.starts_with(kOwnPrefix) ? prefix + name.substr(kOwnPrefix.size()) : name;
}

std::string last_part(const std::string& name) { return name.substr(name.rfind('.') + 1); }

/// Transformers 5 calls every mixture of experts `mlp`, and PEFT renames only an adapter's factors.
std::string in_memory(std::string name, nn::Model& model) {
  const std::vector<nn::Moe*> moes = nn::Moe::all_of(model);
  if (moes.empty()) return name;
  const std::string published = last_part(moes.front()->spec().name);
  const size_t at = name.find(published);
  return at == std::string::npos ? name : name.replace(at, published.size(), "mlp");
}

/// PEFT loads the factors of an expert's gate or up layer only if all three layers have some.
transforms::LoraOptions exported_lora(const transforms::Saved& saved, nn::Model& model) {
  transforms::LoraOptions options = transforms::saved_lora(saved);
  const std::vector<nn::Moe*> moes = nn::Moe::all_of(model);
  if (moes.empty()) return options;
  const nn::Moe::Spec& moe = moes.front()->spec();
  std::vector<std::string>& targets = options.targets;
  if (std::ranges::count(targets, moe.gate) + std::ranges::count(targets, moe.up) > 0)
    targets.insert(targets.end(), {moe.gate, moe.up, moe.down});
  return options;
}

/// The factors that those other layers would have begun with, which change nothing.
std::unique_ptr<weights::Source> idle_factors(const transforms::Saved& saved, nn::Model& model) {
  const transforms::LoraOptions options = exported_lora(saved, model);
  std::vector<weights::FreshTensor> factors;
  for (const transforms::LoraTarget& target : transforms::find_lora_targets(model, options)) {
    for (const nn::NamedTensor& weight : target.linear->weight().parts()) {
      const std::string layer = weight.name.substr(0, weight.name.rfind('.'));
      const std::string name = saved.prefix + layer;
      if (std::ranges::count(target.layers, layer) == 0 ||
          saved.tensors->shape_of(name + nn::Adapter::kUp))
        continue;
      nn::Adapter adapter({.layers = {name}, .rank = options.rank, .scale = 1}, weight.shape[1],
                          {{name, weight.shape[0]}});
      for (const nn::Parameter* factor : adapter.parameters()) {
        const nn::NamedTensor& tensor = factor->parts().front();
        factors.push_back({tensor.name, tensor.shape, tensor.init});
      }
    }
  }
  return weights::make_initializer(0, std::move(factors), 1);
}

/// The checkpoint's tensors that were trained in full.
std::set<std::string> saved_tensors(const transforms::Saved& saved, nn::Model& model) {
  std::set<std::string> names;
  for (const nn::Parameter* parameter :
       transforms::find_saved_parameters(model, transforms::saved_lora(saved))) {
    for (const nn::NamedTensor& part : parameter->parts()) names.insert(part.name);
  }
  return names;
}

/// PEFT gives each saved module a copy of its own, so a tied pair is saved as two.
std::optional<nn::TokenTables> saved_tied_tables(const transforms::Saved& saved, nn::Model& model) {
  const std::optional<nn::TokenTables> tables = nn::TokenTables::of(model);
  return tables && tables->tied() && saved_tensors(saved, model).contains(tables->embedding)
             ? tables
             : std::nullopt;
}

Node modules_to_save(const transforms::Saved& saved, nn::Model& model) {
  const transforms::LoraOptions options = transforms::saved_lora(saved);
  Node::List modules;
  for (const std::string& module : options.modules_to_save)
    modules.emplace_back(in_memory(module, model));
  if (const std::optional<nn::TokenTables> tables = saved_tied_tables(saved, model)) {
    for (const std::string& tensor : {tables->embedding, tables->head}) {
      if (!transforms::is_saved_in_full(tensor, options))
        modules.emplace_back(nn::module_name(tensor));
    }
  }
  return modules.empty() ? Node() : Node::list(std::move(modules));
}

void name_base(const Node& saved, const Lineage& lineage, Console& console, Node& config) {
  const Node* pretrained = saved.find("model.pretrained");
  const bool has_base = pretrained && !pretrained->is_null() && !lineage.had_adapter;
  std::string name = has_base ? pretrained->text() : "";
  if (const auto base = name.starts_with('/') ? weights::base_of_peft_adapter(name) : std::nullopt)
    name = base->name;  // the run trained that adapter further
  std::error_code unknown;
  if (const auto id = hub::HubId::parse(name)) {
    config.set("base_model_name_or_path", id->repository);
    const std::string& revision = lineage.commit.empty() ? id->revision : lineage.commit;
    if (revision != hub::HubId::kMain) config.set("revision", revision);
  } else if (!name.empty() && exists(std::filesystem::path(name) / weights::kConfigFile, unknown)) {
    config.set("base_model_name_or_path", name);
  } else {
    config.set("base_model_name_or_path", {});
    console.warn(
        "no Transformers model is known to have the weights that these adapters were trained on; "
        "export.lora=base writes one");
  }
}

}  // namespace

std::unique_ptr<weights::Source> open_adapters(const transforms::Saved& saved, nn::Model& model,
                                               const std::string& prefix) {
  const std::set<std::string> in_full = saved_tensors(saved, model);
  auto source = weights::renamed(
      weights::with_fallback(saved.tensors, idle_factors(saved, model)),
      [&](const std::string& name) -> std::optional<std::string> {
        if (!name.starts_with(saved.prefix)) return std::nullopt;
        const std::string tensor = name.substr(saved.prefix.size());
        if (!transforms::is_added(tensor) && !in_full.contains(tensor)) return std::nullopt;
        return weights::kPeftPrefix +
               under(prefix, in_full.contains(tensor) ? in_memory(tensor, model) : tensor);
      });
  const std::optional<nn::TokenTables> tied = saved_tied_tables(saved, model);
  if (!tied) return source;
  return weights::with_alias(std::move(source),
                             weights::kPeftPrefix + under(prefix, tied->embedding),
                             weights::kPeftPrefix + tied->head);
}

Node describe_adapters(const transforms::Saved& saved, nn::Model& model, const Node& model_config,
                       const Lineage& lineage, Console& console) {
  const transforms::LoraOptions options = exported_lora(saved, model);
  for (const nn::Linear* linear : transforms::linears_of(model)) {
    if (linear->experts() == 0 ||
        !transforms::is_saved_in_full(linear->layer_names().front(), options))
      continue;
    reject(
        "export.lora=adapter: lora.modules_to_save has the experts of {}, which PEFT cannot load "
        "from an adapter; use export.lora=merged",
        linear->name());
  }
  std::set<std::string> targets;
  for (const std::string& target : options.targets) targets.insert(in_memory(target, model));
  const bool is_all = targets.erase(transforms::LoraOptions::kAllLinear) > 0;
  bool input_major = false;
  for (const transforms::LoraTarget& target : transforms::find_lora_targets(model, options)) {
    input_major = target.linear->projection().input_major;
    for (const std::string& layer : target.layers) {
      if (is_all) targets.insert(last_part(layer));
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
                 {"modules_to_save", modules_to_save(saved, model)},
                 {"fan_in_fan_out", input_major},
                 {"bias", "none"},
                 {"inference_mode", true}});
  if (saved_tied_tables(saved, model)) config.set("ensure_weight_tying", true);
  name_base(saved.config, lineage, console, config);
  return config;
}

void confine_adapters(Node& adapter_config, const std::string& prefix) {
  if (prefix == kOwnPrefix) return;
  for (const char* key : {"target_modules", "modules_to_save"}) {
    for (Node& name : adapter_config.find(key)->items()) name = under(prefix, name.text());
  }
  // The base model's other parts may have layers of the same names.
  adapter_config.set("exclude_modules", fmt::format("(?!{}).*", prefix));
}

}  // namespace trainer::modes
