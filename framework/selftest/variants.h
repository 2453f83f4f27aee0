#pragma once

#include <string>

#include "kernels/api/kernels.h"

namespace trainer::selftest {

/// A call's kernel, with the types and options that choose its code: "Matmul (bfloat16 NT ...)".
std::string variant_of(const kernels::Kernel& call);

}  // namespace trainer::selftest
