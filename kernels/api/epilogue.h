#pragma once

// A matmul's GELU epilogue as a kernel of its own, for a backend that does not fuse it.

#include "kernels/api/kernels.h"

namespace trainer::kernels {

inline Matmul without_gelu(Matmul call) {
  call.gelu = {};
  return call;
}

/// Calls launch(kernel) with what applies the epilogue, if there is one, to a stored `result`.
template <class Launch>
void apply_gelu(const GeluEpilogue& gelu, const Matrix& result, const Launch& launch) {
  if (gelu.out) launch(Activation{ActivationKind::GeluTanh, result, gelu.out});
  if (gelu.in) launch(ActivationBackward{ActivationKind::GeluTanh, gelu.in, result, result});
}

}  // namespace trainer::kernels
