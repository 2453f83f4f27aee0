#pragma once

#include "kernels/api/kernels.h"

namespace trainer::kernels {

enum class DeviceKind : uint8_t { Cpu, Cuda };

/// All that memory use may depend on, so that the meta backend can stand in for any device.
struct Target {
  DeviceKind kind = DeviceKind::Cpu;
  int threads = 1;  ///< Of the CPU kernels.
};

/// The scratch memory that a launch must be given.
int64_t workspace_bytes(const Target& target, const Kernel& kernel);

}  // namespace trainer::kernels
