#pragma once

// The kernels of generating one token. Memory bandwidth bounds them, so they read their large
// operand once, where it lies.

#include "kernels/cpu/kernels.h"

namespace trainer::kernels::cpu {

bool has_few_rows(const Matmul& call);
void multiply_in_place(const Matmul& call, const Team& team);

/// For a call with past keys.
void attend_in_place(const Attention& call, const Team& team);

}  // namespace trainer::kernels::cpu
