#pragma once

#include "framework/ops/context.h"

namespace trainer::ops {

/// The table's row for each of the I32 `ids`, plus that of its position if there are `positions`.
/// The backward pass reads neither weight.
Variable embedding(Context& context, const Tensor& ids, Weight& table, Weight* positions);

}  // namespace trainer::ops
