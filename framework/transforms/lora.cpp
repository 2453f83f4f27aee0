#include "framework/transforms/lora.h"

#include <algorithm>
#include <set>

#include <fmt/ranges.h>

#include "framework/nn/name_patterns.h"

namespace trainer::transforms {
namespace {

/// PEFT's rule for a list of targets.
bool names(const std::string& target, const std::string& layer) {
  return layer == target || layer.ends_with("." + target);
}

bool lies_in(const std::string& module, const std::string& name) {
  return fmt::format(".{}.", name).find(fmt::format(".{}.", module)) != std::string::npos;
}

/// The layers' names from the last number on, so that the blocks' are listed once.
std::string choices(const std::vector<nn::Linear*>& linears) {
  std::set<std::string> all;
  for (const nn::Linear* linear : linears) {
    for (const std::string& layer : linear->layer_names()) {
      size_t start = 0;
      for (size_t dot = 1; dot < layer.size(); ++dot) {
        if (layer[dot] == '.' && std::isdigit(layer[dot - 1])) start = dot + 1;
      }
      all.insert(layer.substr(start));
    }
  }
  return fmt::format("choose {}, or the last parts of any of {}", LoraOptions::kAllLinear,
                     fmt::join(all, ", "));
}

void check_experts(const LoraTarget& target, const LoraOptions& options) {
  const std::string& first = target.layers.front();
  if (options.dropout > 0) {
    reject(
        "lora.dropout={}: the adapters of experts, such as {}, take no dropout; set it to 0, or "
        "leave the experts out with lora.targets=[q_proj,k_proj,v_proj,o_proj]",
        options.dropout, first);
  }
  std::set<std::string> kinds;
  for (const std::string& layer : target.layers) kinds.insert(layer.substr(layer.rfind('.') + 1));
  if (std::ssize(kinds) * target.linear->experts() != std::ssize(target.layers)) {
    reject(
        "lora.targets names {}, but not that layer of every expert, and they are adapted together; "
        "name it as {}",
        first, first.substr(first.rfind('.') + 1));
  }
}

}  // namespace

std::vector<nn::Linear*> linears_of(nn::Module& root) {
  std::vector<nn::Linear*> all;
  root.walk([&](nn::Module& module) {
    if (auto* linear = dynamic_cast<nn::Linear*>(&module)) all.push_back(linear);
  });
  return all;
}

std::vector<LoraTarget> find_lora_targets(nn::Model& model, const LoraOptions& options) {
  // The head's matmul is fused with the loss, and its weight may be the embedding's.
  const std::vector<nn::Linear*> heads = linears_of(*model.units().back());
  std::vector<nn::Linear*> linears = linears_of(model);
  for (nn::Linear* head : heads) {
    std::erase(linears, head);
    for (const std::string& target : options.targets) {
      if (!names(target, head->name())) continue;
      reject(
          "lora.targets: '{}' is the output head, which takes no adapter; train it in full with "
          "lora.modules_to_save={}, or {}",
          target, target, choices(linears));
    }
  }
  if (options.targets.empty()) reject("lora.targets is empty; {}", choices(linears));

  std::vector<std::string> unmatched = options.targets;
  std::vector<LoraTarget> found;
  for (nn::Linear* linear : linears) {
    LoraTarget own{linear};
    for (const std::string& layer : linear->layer_names()) {
      const auto matches = [&](const std::string& target) {
        return target == LoraOptions::kAllLinear ? !linear->is_router() : names(target, layer);
      };
      std::erase_if(unmatched, matches);
      if (std::ranges::any_of(options.targets, matches) && !is_saved_in_full(layer, options))
        own.layers.push_back(layer);
    }
    if (own.layers.empty()) continue;
    if (linear->experts() > 0) check_experts(own, options);
    found.push_back(std::move(own));
  }
  if (!unmatched.empty()) {
    reject("lora.targets: no linear layer of this model is named '{}'; {}",
           fmt::join(unmatched, "' or '"), choices(linears));
  }
  find_saved_parameters(model, options);  // for its faults
  if (found.empty())
    reject("lora.modules_to_save covers all of lora.targets; name less in it, or set lora.rank=0");
  return found;
}

bool is_saved_in_full(const std::string& name, const LoraOptions& options) {
  return std::ranges::any_of(options.modules_to_save,
                             [&](const std::string& module) { return lies_in(module, name); });
}

std::set<nn::Parameter*> find_saved_parameters(nn::Model& model, const LoraOptions& options) {
  std::vector<std::string> unmatched = options.modules_to_save;
  const auto is_saved = [&](const std::string& module) {
    std::erase_if(unmatched, [&](const std::string& wanted) { return lies_in(wanted, module); });
    return is_saved_in_full(module, options);
  };
  const auto module_of = [](const nn::NamedTensor& part) {
    return part.name.substr(0, part.name.rfind('.'));
  };
  std::set<nn::Parameter*> saved;
  for (nn::Parameter* parameter : model.parameters()) {
    std::vector<std::string> modules;
    std::ranges::transform(parameter->parts(), std::back_inserter(modules), module_of);
    const auto count = std::ranges::count_if(modules, is_saved);
    if (count > 0 && count < std::ssize(modules))
      reject("lora.modules_to_save: {} are one fused layer; name all of them or none",
             nn::list_names(modules));
    if (count > 0) saved.insert(parameter);
  }
  for (const nn::Linear* linear : linears_of(model)) {
    if (linear->is_tied() && is_saved(linear->name())) saved.insert(&linear->weight());
  }
  if (!unmatched.empty()) {
    reject(
        "lora.modules_to_save: no module of this model is named '{}'; give the last parts of a "
        "name, as of {}",
        fmt::join(unmatched, "' or '"), module_of(model.parameters().front()->parts().front()));
  }
  return saved;
}

void add_lora(nn::Model& model, const LoraOptions& options) {
  const std::set<nn::Parameter*> saved = find_saved_parameters(model, options);
  for (nn::Parameter* parameter : model.parameters())
    parameter->weight.trainable = saved.contains(parameter);
  for (const LoraTarget& target : find_lora_targets(model, options))
    target.linear->add_adapter({target.layers, options.rank, options.scale(), options.dropout});
}

}  // namespace trainer::transforms
