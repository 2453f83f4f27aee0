#pragma once

#include "framework/selftest/operands.h"

namespace trainer::selftest {

/// Launches a small call of the same variant on seeded operands. Nothing that `call` points to is
/// read.
void launch_miniature(const kernels::Kernel& call, Operands& operands);

}  // namespace trainer::selftest
