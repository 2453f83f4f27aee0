#pragma once

#include <map>
#include <optional>

#include "framework/transforms/fp8/options.h"
#include "framework/transforms/lora_options.h"
#include "kernels/api/dtype.h"

namespace trainer::transforms {

/// Auto recomputes nothing, until the planner has replaced it.
enum class Recompute : uint8_t { None, Selective, Full, Auto };

struct RecomputePolicy {
  Recompute kind = Recompute::None;
  std::optional<int64_t> blocks;  ///< With Full, if only so many are to run twice.
};

/// The types in which the weights that a job starts from are stored.
struct SourceTypes {
  std::map<std::string, DType> by_name;
  DType otherwise = DType::F32;
};

struct Options {
  fp8::Options fp8;
  LoraOptions lora;
  SourceTypes source_types;  ///< No key sets them: they are found when the job is resolved.

  void declare(config::Section root) {
    fp8.declare(root.section("fp8"));
    lora.declare(root.section("lora"));
  }
};

}  // namespace trainer::transforms
