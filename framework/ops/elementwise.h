#pragma once

#include "framework/ops/context.h"

namespace trainer::ops {

using kernels::ActivationKind;

/// `limit` is as in kernels::Activation.
Variable activation(Context& context, const Variable& x, ActivationKind kind, float limit = 0);

Variable dropout(Context& context, Variable x, const Dropout& mask);

/// residual + dropout(branch)
Variable add(Context& context, const Variable& residual, Variable branch, const Dropout& mask);

/// The backward pass of residual + dropout(branch).
void share_gradient(Context& context, Tensor grad, Gradient& residual, Gradient& branch,
                    const Dropout& mask);

}  // namespace trainer::ops
