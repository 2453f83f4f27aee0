#pragma once

// The miniatures of kernels/api/moe.h. Each launches a small call of the same variant.

#include "framework/selftest/operands.h"

namespace trainer::selftest {

void launch_moe(const kernels::Route& call, Operands& on);
void launch_moe(kernels::RouteBackward call, Operands& on);
void launch_moe(kernels::RouterSums call, Operands& on);
void launch_moe(kernels::BalanceLoss call, Operands& on);
void launch_moe(kernels::GroupedMatmul call, Operands& on);
void launch_moe(const kernels::WeightedSwiGlu& call, Operands& on);
void launch_moe(const kernels::WeightedSwiGluBackward& call, Operands& on);
void launch_moe(const kernels::SumPicks& call, Operands& on);

}  // namespace trainer::selftest
