#pragma once

#include "framework/config/schema.h"

namespace trainer::fp8 {

enum class Recipe : uint8_t { Delayed, Current, Rowwise, Blockwise };
enum class Format : uint8_t { Hybrid, E4m3 };
enum class AmaxAlgorithm : uint8_t { Max, MostRecent };

struct Options {
  bool enabled = false;
  Recipe recipe = Recipe::Delayed;
  Format format = Format::Hybrid;
  int64_t amax_history_len = 1024;
  AmaxAlgorithm amax_compute_algo = AmaxAlgorithm::Max;
  int64_t margin = 0;
  std::vector<std::string> exclude{"lm_head"};

  bool has_block_scales() const { return recipe == Recipe::Rowwise || recipe == Recipe::Blockwise; }

  void declare(config::Section section) {
    section.add("enabled", enabled, "Run the matmuls of linear layers in FP8");
    section.choice(
        "recipe", recipe, {"delayed", "current", "rowwise", "blockwise"},
        "Scale a tensor by its amax in earlier steps or its present one, or scale each row "
        "(as torchao does) or each block of 128 (as Transformer Engine does)");
    section.choice("format", format, {"hybrid", "e4m3"},
                   "hybrid is E4M3 with E5M2 for gradients; rowwise and blockwise are always E4M3");
    section
        .add("amax_history_len", amax_history_len,
             "The steps of amax history that delayed scaling keeps")
        .at_least(1)
        .at_most(65536);
    section.choice("amax_compute_algo", amax_compute_algo, {"max", "most_recent"},
                   "Which amax of that history sets the scale");
    section.add("margin", margin, "Powers of two of headroom, for delayed scaling")
        .at_least(0)
        .at_most(32);
    section.add("exclude", exclude,
                "Layers to leave alone, as shell patterns such as '*.layers.0.*'");
  }
};

}  // namespace trainer::fp8
