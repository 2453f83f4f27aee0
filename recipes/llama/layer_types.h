#pragma once

#include "framework/config/schema.h"

namespace trainer::recipes {

/// config.json's layer_types, which says which layers have a sliding window.
class LayerTypes {
 public:
  static constexpr const char* kFull = "full_attention";
  static constexpr const char* kSliding = "sliding_attention";

  /// `rule` is what decides when the list is empty.
  void declare(config::Section model, const std::string& rule);
  /// Of one of `layers`: `window` if it is sliding, else 0. Rejects a list that does not fit.
  int64_t window_of(int64_t layer, int64_t layers, int64_t window, bool slides_by_rule) const;
  void respell(config::Node& config) const;

 private:
  std::vector<std::string> types_;
};

}  // namespace trainer::recipes
