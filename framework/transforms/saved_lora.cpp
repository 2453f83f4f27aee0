#include "framework/transforms/saved_lora.h"

#include <fmt/ranges.h>

#include "framework/transforms/lora_base.h"
#include "framework/weights/merged.h"

namespace trainer::transforms {
namespace {

void bind(LoraOptions& options, const config::Node& config) {
  config::Schema schema;
  options.declare(schema.section("lora"));
  schema.bind_known(config);
}

bool are_same(const std::vector<std::string>& a, const std::vector<std::string>& b) {
  return std::set(a.begin(), a.end()) == std::set(b.begin(), b.end());
}

std::string change_of_adapters(const LoraOptions& before, const LoraOptions& now) {
  if (before.rank != now.rank) return fmt::format("lora.rank: {} -> {}", before.rank, now.rank);
  if (!now.enabled()) return {};
  if (before.scale() != now.scale()) {
    const auto rank = static_cast<double>(now.rank);
    return fmt::format("lora.alpha: {} -> {}", before.alpha.value_or(rank),
                       now.alpha.value_or(rank));
  }
  if (!are_same(before.modules_to_save, now.modules_to_save)) {
    return fmt::format("lora.modules_to_save: [{}] -> [{}]",
                       fmt::join(before.modules_to_save, ", "),
                       fmt::join(now.modules_to_save, ", "));
  }
  if (are_same(before.targets, now.targets)) return {};
  return fmt::format("lora.targets: [{}] -> [{}]", fmt::join(before.targets, ", "),
                     fmt::join(now.targets, ", "));
}

/// Rejects options that would give the model other trained tensors than the adapter has.
void check_holds(const LoraOptions& options, const weights::PeftAdapter& adapter,
                 nn::Model& model) {
  std::vector<std::string> layers;
  for (const LoraTarget& target : find_lora_targets(model, options))
    layers.insert(layers.end(), target.layers.begin(), target.layers.end());
  if (!are_same(layers, adapter.layers)) reject("lora.targets cannot name just its layers");
  for (const std::string& name : adapter.tensors->names()) {
    if (!is_added(name) && !is_saved_in_full(name, options))
      reject("it replaces {}, which is not in its modules_to_save", name);
  }
}

}  // namespace

LoraOptions saved_lora(const Saved& saved) {
  LoraOptions options;
  bind(options, saved.config);
  return options;
}

bool is_added(const std::string& tensor) {
  return tensor.ends_with(nn::Adapter::kDown) || tensor.ends_with(nn::Adapter::kUp);
}

Options inherit(Options options, const Saved& saved, const config::Node& config) {
  if (LoraOptions lora = saved_lora(saved); lora.enabled()) {
    bind(lora, config);
    options.lora = lora;
  }
  return options;
}

std::string change_since(const Saved& saved, const Options& options) {
  const LoraOptions before = saved_lora(saved);
  const LoraOptions& now = options.lora;
  std::string change = change_of_adapters(before, now);
  if (!change.empty() || !now.enabled() || before.base == now.base) return change;
  return fmt::format("lora.base: {} -> {}",
                     LoraOptions::kBaseNames.at(static_cast<size_t>(before.base)),
                     LoraOptions::kBaseNames.at(static_cast<size_t>(now.base)));
}

bool continues_adapters(const Saved& saved, const Options& options) {
  return options.lora.enabled() && change_of_adapters(saved_lora(saved), options.lora).empty();
}

config::Node config_of_adapter(const weights::PeftAdapter& adapter, nn::Model& model,
                               Console& console) {
  using config::Node;
  const auto list = [](const std::vector<std::string>& texts) {
    return Node::list({texts.begin(), texts.end()});
  };
  std::string obstacle;
  // PEFT can also choose layers by a pattern or by their numbers. The file names them all.
  for (const auto* targets : {&adapter.target_modules, &adapter.layers}) {
    Node keys =
        Node::map({{"lora", Node::map({{"rank", adapter.rank},
                                       {"alpha", adapter.alpha},
                                       {"dropout", adapter.dropout},
                                       {"targets", list(*targets)},
                                       {"modules_to_save", list(adapter.modules_to_save)}})}});
    try {
      check_holds(saved_lora({.config = keys}), adapter, model);
      return keys;
    } catch (const InputError& error) {
      obstacle = error.what();
    }
  }
  console.warn("{} cannot stay an adapter, and is merged into the weights: {}",
               adapter.tensors->description(), obstacle);
  return Node::map({{"lora", Node::map({{"rank", 0}})}});
}

void check_resumable(const Saved& saved, const Options& options) {
  const LoraOptions before = saved_lora(saved);
  if (before.rank == options.lora.rank &&
      (!before.enabled() || are_same(before.modules_to_save, options.lora.modules_to_save)))
    return;
  reject(
      "this job differs from the run in {0} ({1}); undo the change, or start from its weights "
      "with another run.dir and model.pretrained={0}",
      saved.tensors->description(), change_since(saved, options));
}

std::shared_ptr<weights::Source> as_start_of_new_run(const Saved& saved, const Options& options,
                                                     nn::Model& model, Console& console) {
  const std::string change =
      saved_lora(saved).enabled() ? change_of_adapters(saved_lora(saved), options.lora) : "";
  if (change.empty()) return saved.tensors;
  console.info("the adapters of {} are merged into the weights ({})", saved.tensors->description(),
               change);
  return with_adapters_merged(saved, model);
}

std::shared_ptr<weights::Source> with_adapters_merged(const Saved& saved, nn::Model& model) {
  const LoraOptions options = saved_lora(saved);
  if (!options.enabled()) return saved.tensors;
  std::vector<weights::Correction> corrections;
  for (const LoraTarget& target : find_lora_targets(model, options)) {
    for (const std::string& layer : target.layers) {
      const std::string name = saved.prefix + layer;
      corrections.push_back({name + ".weight", name + nn::Adapter::kDown, name + nn::Adapter::kUp,
                             target.linear->projection().input_major});
    }
  }
  return weights::merged(with_plain_weights(saved.tensors, saved.prefix, model), corrections,
                         static_cast<float>(options.scale()));
}

}  // namespace trainer::transforms
