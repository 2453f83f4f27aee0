#pragma once

#include <filesystem>
#include <memory>
#include <vector>

#include "framework/recipe/architecture.h"
#include "framework/recipe/task.h"

namespace trainer {

namespace telemetry {
class Callback;
}

/// What `model.recipe` selects: an architecture, with the task that it is trained on.
class Recipe : public Architecture {
 public:
  using Callbacks = std::vector<std::shared_ptr<telemetry::Callback>>;

  virtual Task& task() = 0;
  /// Those of a training job in `run_dir`. They are made on rank 0 alone.
  virtual Callbacks callbacks(const std::filesystem::path& /*run_dir*/) const { return {}; }
};

}  // namespace trainer
