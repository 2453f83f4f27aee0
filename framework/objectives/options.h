#pragma once

#include <string_view>

#include "framework/config/schema.h"

namespace trainer::objectives {

enum class Kind : uint8_t { Lm, Dpo };

/// Keys under `train`.
struct Options {
  Kind kind = Kind::Lm;
  double z_loss = 0;
  double label_smoothing = 0;
  double dpo_beta = 0.1;

  void declare(config::Section section);
  bool trains_on_preferences() const { return kind == Kind::Dpo; }
  /// For a `model` that has a loss of its own.
  void require_defaults(std::string_view model) const;
};

}  // namespace trainer::objectives
