#pragma once

#include "recipes/llama/layer_types.h"
#include "recipes/llama/llama.h"

namespace trainer::recipes {

/// A family whose local layers have a sliding window and an unscaled RoPE of their own, and whose
/// global layers have full attention and the RoPE of `rope_theta` and `rope_scaling`.
class LocalGlobal : public Llama {
 protected:
  /// By default, every `period`-th layer is global.
  LocalGlobal(int64_t period, double global_theta, double local_theta);

  void declare_family(config::Section model) override;
  void translate_family(config::Node& pretrained) const override;
  std::unique_ptr<nn::Model> respell(config::Node& config) const override;

 private:
  LlamaLayer layer(int64_t index) const final;

  int64_t period_;
  int64_t window_ = 4096;
  LayerTypes layer_types_;
  RopeConfig local_rope_;
};

}  // namespace trainer::recipes
