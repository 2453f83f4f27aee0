#pragma once

#include <string>
#include <vector>

#include "framework/ops/linear.h"
#include "framework/ops/reference.h"

namespace trainer::ops {

/// What a language model is trained for: the loss that its output head makes of the hidden states.
class Objective {
 public:
  virtual ~Objective() = default;

  /// The loss terms and metrics that it sums beside the loss. Each is logged under its name, as a
  /// mean over the same count as the loss.
  virtual std::vector<std::string> terms() const { return {}; }
  virtual bool allows_dropout() const { return true; }
  /// Null unless it compares the model with the one that the run began with.
  virtual Reference* reference() { return nullptr; }

  /// Adds to the context's sums and, in training, to the gradients of `hidden` and `head`.
  /// `targets` has an I32 for each row, which is negative if the row has none.
  virtual void add_loss(Context& context, const Variable& hidden, const Projection& head,
                        const Tensor& targets) = 0;
};

}  // namespace trainer::ops
