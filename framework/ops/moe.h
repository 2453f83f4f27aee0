#pragma once

#include "framework/ops/expert_linear.h"

namespace trainer::ops {

struct Experts {
  ExpertLinear gate_up, down;
  int64_t top_k;
  bool renormalize;
  int64_t layer = 0;  ///< Among the model's mixtures of experts.
};

/// Each token's sum, over the top_k experts by its `logits`, of the router's weight times that
/// expert's SwiGLU network. No token is dropped. The gradient of the logits includes that of the
/// context's load-balancing loss.
Variable mixture_of_experts(Context& context, const Variable& x, const Variable& logits,
                            const Experts& experts);

}  // namespace trainer::ops
