#pragma once

#include "framework/ops/context.h"

namespace trainer::ops {

using kernels::NormKind;

/// The weight and the bias are F32 whatever the activations are.
struct Normalization {
  NormKind kind;
  float eps;
  Weight* weight;
  Weight* bias = nullptr;
  float weight_offset = 0;  ///< Added to each weight.
};

/// Whether the output is stored, or left to the one linear layer that takes it.
enum class NormOutput : uint8_t { Stored, Fused };

Variable norm(Context& context, const Variable& x, const Normalization& layer,
              NormOutput output = NormOutput::Stored);

struct SumAndNorm {
  Variable sum, normalized;
};

/// residual + dropout(branch), and its norm, in one pass.
SumAndNorm add_norm(Context& context, const Variable& residual, Variable branch,
                    const Dropout& mask, const Normalization& layer,
                    NormOutput output = NormOutput::Stored);

}  // namespace trainer::ops
