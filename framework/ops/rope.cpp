#include "framework/ops/rope.h"

namespace trainer::ops {
namespace {

Tensor rotate(Context& context, const Tensor& qkv, const Heads& heads, const Tensor& table,
              bool inverse) {
  Tensor out = context.writable(qkv);
  const Matrix rotated = out.matrix().col_range(0, (heads.query + heads.key_value) * heads.width);
  const Matrix angles = table.rows(context.first_position, context.seq_len).matrix();
  context.device.launch(kernels::Rope{rotated, angles, context.seq_len, inverse,
                                      context.packing.positions.data<int32_t>()});
  return out;
}

}  // namespace

Tensor rope_table(Device& device, const std::vector<float>& frequencies, int64_t positions) {
  Tensor table = device.empty(DType::F32, {positions, 2 * std::ssize(frequencies)});
  const Tensor rates = device.empty(DType::F32, {std::ssize(frequencies)});
  device.write(rates, frequencies.data());
  device.launch(kernels::RopeTable{rates.data<float>(), table.matrix()});
  return table;
}

Variable rope(Context& context, Variable qkv, const Heads& heads, const Tensor& table) {
  const Tensor in = std::move(qkv.value);
  expect_shape("RoPE's input", in.shape(), {in.shape()[0], heads.qkv_features()});
  expect_shape("RoPE's table", table.shape(),
               {std::max(table.shape()[0], context.first_position + context.seq_len), heads.width});
  return context.result(rotate(context, in, heads, table, false),
                        [&context, heads, table, input = qkv.grad](const Tensor& grad) {
                          input->add(context.device, rotate(context, grad, heads, table, true));
                        });
}

}  // namespace trainer::ops
