#pragma once

#include <cstddef>

#include "kernels/api/dtype.h"

namespace trainer::weights {

/// Copies `count` elements as another type. Neither side need be aligned.
using Converter = void (*)(std::byte* to, const std::byte* from, int64_t count);

/// Any type to itself; fp32, bf16 or fp16 to fp32 or bf16; fp32 to fp16. Null for all other pairs.
Converter converter(DType to, DType from);

}  // namespace trainer::weights
