#include "framework/ops/embedding.h"

namespace trainer::ops {

Variable embedding(Context& context, const Tensor& ids, Weight& table, Weight* positions) {
  const int64_t width = table.shape[1];
  if (positions) {
    expect_shape("the position table", positions->shape,
                 {std::max(positions->shape[0], context.seq_len), width});
  }
  Tensor out = context.activation(ids.count(), width);
  context.device.launch(kernels::Embedding{ids.data<int32_t>(), table.value.matrix(),
                                           positions ? positions->value.matrix() : Matrix{},
                                           out.matrix(), context.seq_len});
  return context.result(std::move(out), [&context, ids, &table, positions,
                                         width](const Tensor& grad) {
    Device& device = context.device;
    device.launch(
        kernels::EmbeddingBackward{ids.data<int32_t>(), grad.matrix(), table.grad_to_add(device)});
    if (!positions) return;
    const Tensor by_sample = grad.view(0, {ids.count() / context.seq_len, context.seq_len * width});
    device.launch(
        kernels::ColumnSum{by_sample.matrix(), positions->grad_to_add(device).row<float>(0), true});
  });
}

}  // namespace trainer::ops
