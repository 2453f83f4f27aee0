#pragma once

#include "framework/config/schema.h"

namespace trainer::transforms {

struct LoraOptions {
  static constexpr const char* kAllLinear = "all-linear";

  enum class Base : uint8_t { Auto, Fp32, Bf16, Fp16, Nf4 };
  static constexpr std::array kBaseNames{"auto", "fp32", "bf16", "fp16", "nf4"};

  int64_t rank = 0;
  std::optional<double> alpha;
  std::vector<std::string> targets{kAllLinear};
  double dropout = 0;
  std::vector<std::string> modules_to_save;
  Base base = Base::Auto;

  bool operator==(const LoraOptions&) const = default;
  bool enabled() const { return rank > 0; }
  double scale() const { return alpha ? *alpha / static_cast<double>(rank) : 1; }

  void declare(config::Section section) {
    section
        .add("rank", rank, "Freeze the model and train LoRA (PEFT) adapters of this rank; 0 is off")
        .at_least(0)
        .at_most(1024);
    section.add("alpha", alpha, "An adapter's output is scaled by alpha / rank; auto is the rank")
        .automatic()
        .above(0)
        .at_most(1e6);
    section.add("targets", targets,
                "Layers to adapt, by their names' last parts, such as q_proj or mlp.c_proj; "
                "all-linear is all but the output head");
    section.add("dropout", dropout, "Dropout on the adapters' inputs").at_least(0).below(1);
    section.add("modules_to_save", modules_to_save,
                "Modules to train in full beside the adapters, by their names' last parts, such as "
                "embed_tokens or lm_head");
    section.choice("base", base, {kBaseNames.begin(), kBaseNames.end()},
                   "How frozen weights are stored; auto is the dtype of the pretrained files, and "
                   "nf4 is QLoRA's 4-bit quantization");
  }
};

}  // namespace trainer::transforms
