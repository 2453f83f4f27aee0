#pragma once

#include "framework/ops/expert_dispatch.h"
#include "framework/ops/linear.h"
#include "framework/ops/low_rank.h"

namespace trainer::ops {

/// The same linear layer of each of a rank's experts, as grouped matmuls over dispatched rows.
/// Each weight, the adapter's too, is those of the experts stacked by rows.
struct ExpertLinear {
  Projection stacked;
  const LowRank* adapter = nullptr;  ///< Its runs are those of one expert.

  int64_t out_features(const ExpertDispatch& rows) const {
    return stacked.out_features() / rows.experts();
  }
  bool trains() const { return stacked.weight->trainable || adapter; }

  void forward(Context& context, const ExpertDispatch& rows, const Tensor& x,
               const Tensor& out) const;
  void input_gradient(Context& context, const ExpertDispatch& rows, const Tensor& grad_out,
                      const Tensor& grad_in) const;
  /// Adds to the gradient of each weight that is trainable.
  void weight_gradients(Context& context, const ExpertDispatch& rows, const Tensor& x,
                        const Tensor& grad_out) const;
};

}  // namespace trainer::ops
