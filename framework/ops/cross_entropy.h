#pragma once

#include "framework/ops/linear.h"

namespace trainer::ops {

struct CrossEntropyOptions {
  int64_t chunk_rows = 0;  ///< The logits that exist at a time; 0 chooses.
  /// Its optional fields, from label_smoothing on. Those that point at rows go with the context's
  /// target rows if it is packed.
  kernels::CrossEntropy kernel;
  bool adds_to_loss = true;
};

/// Adds the cross-entropy of linear(x) against the I32 `targets` to context.loss_sum, ignoring
/// negative targets. In a packed micro-batch, the layer runs only on the rows that have one.
void linear_cross_entropy(Context& context, const Variable& x, const Projection& layer,
                          const Tensor& targets, const CrossEntropyOptions& options = {});

}  // namespace trainer::ops
