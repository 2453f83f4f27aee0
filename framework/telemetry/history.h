#pragma once

#include <map>
#include <string>

#include "framework/telemetry/curve.h"

namespace trainer::telemetry {

/// The whole run so far, earlier jobs included.
struct History {
  struct Term {
    Curve training, validation;
  };

  Curve loss, val_loss, grad_norm, lr, tokens_per_s;
  double seconds_in_steps = 0;
  /// What the objective, the model and the task add, such as z_loss or wer.
  std::map<std::string, Term> terms;

  /// Takes any field of a line of metrics.jsonl.
  void add(int64_t step, const std::string& field, double value);
  void thin_to(size_t max_points);
};

/// Four decimals, or an exponent for the loss of a run that diverged.
std::string format_loss(double loss);

}  // namespace trainer::telemetry
