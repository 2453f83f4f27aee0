#pragma once

#include <cstddef>

#include "kernels/api/dtype.h"

namespace trainer::weights {

/// Copies `count` elements as another type. Neither side need be aligned.
using Converter = void (*)(std::byte* to, const std::byte* from, int64_t count);

/// Any type to itself; any of fp32, bf16 and fp16 to another. Null for all other pairs.
Converter converter(DType to, DType from);

}  // namespace trainer::weights
