#pragma once

#include "kernels/api/backend.h"

namespace trainer::kernels::cpu {

enum class InstructionSet : uint8_t { Baseline, Avx2, Avx512 };

InstructionSet best_instruction_set();

/// Kernels and copies run at once, on `threads` threads; collectives run on a thread of their own.
std::unique_ptr<Backend> make_backend(int threads, InstructionSet isa = best_instruction_set());

}  // namespace trainer::kernels::cpu
