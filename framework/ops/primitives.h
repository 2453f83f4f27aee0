#pragma once

// Small differentiable ops, from which a model composes what no fused op provides. They take
// variables of shape [tokens, features] in the context's dtype. A variable that has no `grad` is a
// constant.

#include <vector>

#include "framework/ops/context.h"

namespace trainer::ops {

/// a * b by elements. `b` has the shape of `a`, or one column, which is broadcast.
Variable multiply(Context& context, const Variable& a, const Variable& b);

Variable scale(Context& context, const Variable& x, float factor);

Variable sigmoid(Context& context, const Variable& x);

/// Over the features of each token.
Variable softmax(Context& context, const Variable& x);

/// The sum of each token's features, as one column.
Variable sum(Context& context, const Variable& x);

/// `count` features, from feature `first`.
Variable slice(Context& context, const Variable& x, int64_t first, int64_t count);

/// The features of the parts, side by side.
Variable concatenate(Context& context, const std::vector<Variable>& parts);

}  // namespace trainer::ops
