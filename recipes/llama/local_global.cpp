#include "recipes/llama/local_global.h"

namespace trainer::recipes {
namespace {

using config::Node;

constexpr const char* kLocalTheta = "rope_local_base_freq";

void translate_local_rope(const Node& parameters, Node& pretrained) {
  for (const auto& [key, value] : parameters.entries()) {
    if (key == "rope_theta") pretrained.set(kLocalTheta, value);
    if ((key == "rope_type" || key == "type") && value.text() != "default") {
      reject(
          "{}: rope_parameters.sliding_attention.{} is {}, which is not implemented; only models "
          "whose sliding layers have the default RoPE can be loaded",
          value.origin(), key, value.text());
    }
  }
}

/// Leaves the global layers' settings as a family with one RoPE has them.
void flatten_rope(Node& pretrained) {
  Node global = Node::map();
  const Node nested =
      pretrained.find("rope_parameters") ? *pretrained.find("rope_parameters") : Node();
  for (const auto& [type, parameters] : nested.entries()) {
    if (type == LayerTypes::kSliding) {
      translate_local_rope(parameters, pretrained);
    } else if (type != LayerTypes::kFull) {
      reject("{}: rope_parameters has {}; this family needs its settings under {} and {}",
             parameters.origin(), type, LayerTypes::kFull, LayerTypes::kSliding);
    } else if (parameters.is_map()) {
      global = parameters;
    }
  }
  if (const Node* scaling = pretrained.find("rope_scaling"); scaling && scaling->is_map()) {
    for (const auto& [key, value] : scaling->entries()) global.set(key, value);
    pretrained.erase("rope_scaling");
  }
  pretrained.set("rope_parameters", std::move(global));
  pretrained.erase("original_max_position_embeddings");  // Transformers ignores it in these
}

}  // namespace

LocalGlobal::LocalGlobal(int64_t period, double global_theta, double local_theta)
    : period_(period) {
  config_.rope.theta = global_theta;
  local_rope_.theta = local_theta;
}

void LocalGlobal::declare_family(config::Section model) {
  declare_attention_bias(model);
  model
      .add("sliding_window", window_,
           "The tokens that each one sees in the sliding layers, itself included")
      .at_least(1);
  model.add("sliding_window_pattern", period_, "Every this many layers, one has full attention")
      .at_least(1);
  layer_types_.declare(model, "sliding_window_pattern");
  model.add(kLocalTheta, local_rope_.theta, "Base of the rotary frequencies in the sliding layers")
      .above(0);
}

void LocalGlobal::translate_family(Node& pretrained) const {
  flatten_rope(pretrained);
  Llama::translate_family(pretrained);
}

LlamaLayer LocalGlobal::layer(int64_t index) const {
  if (!config_.rope.truncate) {
    reject(
        "model.rope_scaling.truncate is false, which Transformers 5 ignores in this family; set it "
        "to true");
  }
  const int64_t window =
      layer_types_.window_of(index, config_.num_hidden_layers, window_, (index + 1) % period_ != 0);
  return {.window = window, .rope = window > 0 ? &local_rope_ : &config_.rope};
}

std::unique_ptr<nn::Model> LocalGlobal::respell(Node& config) const {
  std::unique_ptr<nn::Model> model = Llama::respell(config);
  Node::List types;
  for (int64_t index = 0; index < config_.num_hidden_layers; ++index)
    types.emplace_back(layer(index).window > 0 ? LayerTypes::kSliding : LayerTypes::kFull);
  config.set("layer_types", Node::list(std::move(types)));
  const Node local = Node::map({{"rope_type", "default"}, {"rope_theta", local_rope_.theta}});
  config.set("rope_parameters", Node::map({{LayerTypes::kFull, *config.find("rope_parameters")},
                                           {LayerTypes::kSliding, local}}));
  return model;
}

}  // namespace trainer::recipes
