#pragma once

#include <optional>
#include <string>

#include "framework/tensor/device.h"

namespace trainer::selftest {

/// Runs a call's forward and backward pass at their real shape, on cuDNN and on our own kernels.
/// Says why cuDNN cannot be used, if it refuses or differs. The kernels that it compiles here are
/// the ones that training then runs.
std::optional<std::string> find_cudnn_fault(Device& device, kernels::Attention call);

}  // namespace trainer::selftest
