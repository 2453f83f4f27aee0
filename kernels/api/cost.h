#pragma once

// What a kernel's time depends on, besides its FLOPs.

#include <string>

#include "kernels/api/kernels.h"

namespace trainer::kernels {

/// The least that it must read and write; 0 if that is not known.
int64_t traffic_of(const Kernel& kernel);

/// Kernels of one class run at about the same rate. A class is the kernel's name, then any variant
/// and the type of its operands, as in "Matmul bf16" and "Attention cuDNN bf16".
std::string class_of(const Kernel& kernel);

/// Whether this is spelled like a class, or like its first words.
bool is_kernel_class(std::string_view text);

/// Such as "SwiGLU"; empty for Nothing.
std::string_view name_of(CastInput::Fused fused);

}  // namespace trainer::kernels
