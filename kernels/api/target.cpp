#include "kernels/api/target.h"

#include "kernels/api/cpu_workspace.h"
#include "kernels/api/cuda_workspace.h"

namespace trainer::kernels {

int64_t workspace_bytes(const Target& target, const Kernel& kernel) {
  return std::visit(
      [&](const auto& call) {
        return target.kind == DeviceKind::Cpu ? cpu::workspace_bytes(call, target.threads)
                                              : cuda::workspace_bytes(call);
      },
      kernel);
}

}  // namespace trainer::kernels
