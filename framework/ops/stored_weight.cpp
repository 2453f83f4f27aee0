#include "framework/ops/stored_weight.h"

namespace trainer::ops {

Tensor matmul_operand(Context& context, const Weight& weight) {
  Device& device = context.device;
  const bool widens = !device.info().is_gpu() && context.dtype == DType::F32;
  if (widens || weight.value.dtype() == context.dtype) return weight.value;
  Tensor cast = device.empty(context.dtype, weight.value.shape(), Use::Gathered);
  device.launch(kernels::Convert{weight.value.matrix(), cast.matrix()});
  return cast;
}

}  // namespace trainer::ops
