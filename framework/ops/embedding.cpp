#include "framework/ops/embedding.h"

namespace trainer::ops {
namespace {

void add_to_table(Device& device, const Tensor& ids, const Tensor& grad, const Matrix& grad_table,
                  std::optional<int64_t> padding_id, int64_t first_id) {
  const kernels::EmbeddingBackward call{ids.data<int32_t>(), grad.matrix(), grad_table, first_id};
  if (!padding_id || !grad_table.has_row(*padding_id - first_id)) return device.launch(call);
  // The row is put back, not cleared: a tied head has its own gradient there.
  const Matrix row = grad_table.row_range(*padding_id - first_id, 1);
  const Tensor before = device.empty(DType::F32, {row.cols});
  device.launch(kernels::Convert{row, before.matrix()});
  device.launch(call);
  device.launch(kernels::Convert{before.matrix(), row});
}

}  // namespace

Variable embedding(Context& context, const Tensor& ids, Weight& table, Weight* positions,
                   std::optional<int64_t> padding_id, int64_t first_id) {
  const int64_t width = table.shape[1];
  Matrix places;
  if (positions) {
    expect_shape("the position table", positions->shape,
                 {std::max(positions->shape[0], context.first_position + context.seq_len), width});
    places = positions->value.rows(context.first_position, context.seq_len).matrix();
  }
  Tensor out = context.activation(ids.count(), width);
  context.device.launch(kernels::Embedding{ids.data<int32_t>(), table.value.matrix(), places,
                                           out.matrix(), context.seq_len, first_id,
                                           context.packing.positions.data<int32_t>()});
  return context.result(std::move(out), [&context, ids, &table, positions, padding_id, first_id,
                                         width](const Tensor& grad) {
    Device& device = context.device;
    if (table.trainable)
      add_to_table(device, ids, grad, table.grad_to_add(device), padding_id, first_id);
    if (!positions || !positions->trainable) return;
    if (context.packing) {
      return add_to_table(device, context.packing.positions, grad, positions->grad_to_add(device),
                          std::nullopt, 0);
    }
    const Tensor by_sample = grad.view(0, {ids.count() / context.seq_len, context.seq_len * width});
    device.launch(
        kernels::ColumnSum{by_sample.matrix(), positions->grad_to_add(device).row<float>(0), true});
  });
}

}  // namespace trainer::ops
