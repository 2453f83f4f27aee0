#pragma once

// Scratch memory of the CUDA kernels: a function of shapes alone, known without a GPU.

#include "kernels/api/kernels.h"

namespace trainer::kernels::cuda {

template <class Call>
int64_t workspace_bytes(const Call& /*call*/) {
  return 0;
}

}  // namespace trainer::kernels::cuda
