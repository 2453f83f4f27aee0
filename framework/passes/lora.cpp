#include "framework/passes/lora.h"

#include <algorithm>
#include <set>

#include <fmt/ranges.h>

namespace trainer::passes {
namespace {

/// PEFT's rule for a list of targets.
bool names(const std::string& target, const std::string& layer) {
  return layer == target || layer.ends_with("." + target);
}

std::vector<nn::Linear*> linears_of(nn::Module& root) {
  std::vector<nn::Linear*> all;
  root.walk([&](nn::Module& module) {
    if (auto* linear = dynamic_cast<nn::Linear*>(&module)) all.push_back(linear);
  });
  return all;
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

}  // namespace

std::vector<LoraTarget> find_lora_targets(nn::Model& model, const LoraOptions& options) {
  // The head's product is fused with the loss, and its weight may be the embedding's.
  const std::vector<nn::Linear*> heads = linears_of(*model.units().back());
  std::vector<nn::Linear*> linears = linears_of(model);
  for (nn::Linear* head : heads) {
    std::erase(linears, head);
    for (const std::string& target : options.targets) {
      if (!names(target, head->name())) continue;
      reject("lora.targets: '{}' is the output head, which takes no adapter; {}", target,
             choices(linears));
    }
  }
  if (options.targets.empty()) reject("lora.targets is empty; {}", choices(linears));

  std::vector<std::string> unmatched = options.targets;
  std::vector<LoraTarget> found;
  for (nn::Linear* linear : linears) {
    LoraTarget own{linear};
    for (const std::string& layer : linear->layer_names()) {
      const auto matches = [&](const std::string& target) {
        return target == LoraOptions::kAllLinear || names(target, layer);
      };
      std::erase_if(unmatched, matches);
      if (std::any_of(options.targets.begin(), options.targets.end(), matches))
        own.layers.push_back(layer);
    }
    if (!own.layers.empty()) found.push_back(std::move(own));
  }
  if (!unmatched.empty()) {
    reject("lora.targets: no linear layer of this model is named '{}'; {}",
           fmt::join(unmatched, "' or '"), choices(linears));
  }
  return found;
}

void add_lora(nn::Model& model, const LoraOptions& options) {
  for (nn::Parameter* parameter : model.parameters()) parameter->weight.trainable = false;
  for (const LoraTarget& target : find_lora_targets(model, options))
    target.linear->add_adapter({target.layers, options.rank, options.scale(), options.dropout});
}

}  // namespace trainer::passes
