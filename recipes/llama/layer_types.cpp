#include "recipes/llama/layer_types.h"

namespace trainer::recipes {

void LayerTypes::declare(config::Section model, const std::string& rule) {
  model.add("layer_types", types_,
            fmt::format("In place of {}: {} or {} for each layer", rule, kFull, kSliding));
}

int64_t LayerTypes::window_of(int64_t layer, int64_t layers, int64_t window,
                              bool slides_by_rule) const {
  if (types_.empty()) return slides_by_rule ? window : 0;
  if (std::ssize(types_) != layers) {
    reject(
        "model.layer_types has {} entries, and model.num_hidden_layers is {}; give one for each "
        "layer",
        types_.size(), layers);
  }
  if (types_[layer] == kFull) return 0;
  if (types_[layer] != kSliding)
    reject("model.layer_types.{} is {}; make it {} or {}", layer, types_[layer], kFull, kSliding);
  if (window == 0) {
    reject(
        "model.layer_types.{} is {}; make it {}, or set use_sliding_window=true and a "
        "sliding_window",
        layer, kSliding, kFull);
  }
  return window;
}

void LayerTypes::respell(config::Node& config) const {
  if (types_.empty()) config.erase("layer_types");  // Transformers refuses an empty list
}

}  // namespace trainer::recipes
