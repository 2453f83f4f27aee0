#pragma once

#include "framework/ops/context.h"

namespace trainer::ops {

/// The weight's value as the second operand of a matmul with activations. A frozen weight may be
/// stored in another type than they have. The CPU widens it within the matmul; otherwise this is a
/// cast that lives for that one matmul.
Tensor matmul_operand(Context& context, const Weight& weight);

}  // namespace trainer::ops
