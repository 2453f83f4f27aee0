#pragma once

#include "framework/tensor/device.h"

namespace trainer::optim {

/// Takes the singular values of a BF16 matrix close to 1, in place, as torch.optim.Muon does.
void orthogonalize(Device& device, const Tensor& x);

}  // namespace trainer::optim
