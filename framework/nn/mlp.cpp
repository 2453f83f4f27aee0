#include "framework/nn/mlp.h"

#include <fmt/core.h>

#include "framework/ops/tensor_parallel.h"

namespace trainer::nn {

Mlp::Mlp(const Spec& spec)
    : up_(add<Linear>(spec.up)), down_(add<Linear>(spec.down)), activation_(spec.activation) {}

Variable Mlp::operator()(ops::Context& context, Variable x) const {
  const ops::Projection& up = up_.projection();
  const ops::Projection& down = down_.projection();
  const bool swiglu = activation_ == ops::ActivationKind::SwiGlu && ops::fuses_swiglu(up, down);
  // On the CPU, GELU is bound by arithmetic, which an epilogue does not save.
  const bool gelu = activation_ == ops::ActivationKind::GeluTanh && context.training() &&
                    context.device.info().is_gpu() && ops::fuses_gelu(up, down);
  if ((swiglu || gelu) && !up_.has_adapter() && !down_.has_adapter()) {
    x = ops::enter_tensor_parallel(context, std::move(x));
    const auto fused = swiglu ? ops::swiglu_mlp : ops::gelu_mlp;
    return ops::leave_tensor_parallel(context, fused(context, x, up, down));
  }
  Variable hidden = ops::activation(context, up_(context, std::move(x)), activation_);
  return down_(context, std::move(hidden));
}

std::string Mlp::split_obstacle(int parts) const {
  const int64_t features = down_.projection().in_features();
  return features < parts ? fmt::format("the model has only {} feed-forward features", features)
                          : "";
}

void Mlp::split(const Slice& slice) {
  up_.make_column_parallel(slice);
  down_.make_row_parallel(slice);
}

}  // namespace trainer::nn
