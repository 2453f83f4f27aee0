#pragma once

#include <array>

#include "framework/config/schema.h"

namespace trainer::weights {

struct ExportOptions {
  enum class Type : uint8_t { Float32, Bfloat16, Float16 };
  enum class Lora : uint8_t { Merged, Adapter, Base };
  static constexpr std::array kTypeNames{"float32", "bfloat16", "float16"};

  std::optional<std::filesystem::path> dir;
  Type dtype = Type::Float32;
  Lora lora = Lora::Merged;
  std::string max_shard_size = "5GB";

  void declare(config::Section section) {
    section.add("dir", dir, "The folder that mode=export makes; it must be new or empty")
        .transient();
    section
        .choice("dtype", dtype, {kTypeNames.begin(), kTypeNames.end()},
                "The dtype of the exported weights")
        .transient();
    section
        .choice("lora", lora, {"merged", "adapter", "base"},
                "What to write of a LoRA run: the model with its adapters merged in, the adapters "
                "alone for PEFT, or the frozen model alone")
        .transient();
    section.add("max_shard_size", max_shard_size, "The most tensor data in one safetensors file")
        .transient();
  }
};

}  // namespace trainer::weights
