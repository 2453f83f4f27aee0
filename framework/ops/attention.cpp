#include "framework/ops/attention.h"

namespace trainer::ops {
namespace {

struct Qkv {
  Matrix q, k, v;
};

Qkv split(const Tensor& qkv, const Heads& heads) {
  const Matrix all = qkv.matrix();
  const int64_t queries = heads.query * heads.width;
  const int64_t keys = heads.key_value * heads.width;
  return {all.col_range(0, queries), all.col_range(queries, keys),
          all.col_range(queries + keys, keys)};
}

Tensor rotate(Context& context, const Tensor& qkv, const Heads& heads, const Tensor& table,
              bool inverse) {
  Tensor out = context.reuse(qkv);
  if (out.data() != qkv.data()) context.device.launch(kernels::Convert{qkv.matrix(), out.matrix()});
  const Matrix rotated = out.matrix().col_range(0, (heads.query + heads.key_value) * heads.width);
  context.device.launch(kernels::Rope{rotated, table.matrix(), context.seq_len, inverse});
  return out;
}

}  // namespace

Variable attention(Context& context, const Variable& qkv, const Heads& heads, const Dropout& mask) {
  const int64_t batch = qkv.value.shape()[0] / context.seq_len;
  const int64_t rows = batch * context.seq_len;
  expect_shape("attention's input", qkv.value.shape(), {rows, heads.qkv_features()});
  const Tensor out = context.activation(rows, heads.query * heads.width);
  const Tensor log_sum_exp =
      context.device.empty(DType::F32, {batch, heads.query, context.seq_len});
  const auto [q, k, v] = split(qkv.value, heads);
  const kernels::Attention call{.batch = batch,
                                .seq_len = context.seq_len,
                                .heads = heads.query,
                                .kv_heads = heads.key_value,
                                .head_dim = heads.width,
                                .scale = static_cast<float>(1 / std::sqrt(heads.width)),
                                .q = q,
                                .k = k,
                                .v = v,
                                .out = out.matrix(),
                                .log_sum_exp = log_sum_exp.data<float>(),
                                .dropout = mask};
  context.device.launch(call);

  // `call` only points into these tensors, so the node holds them too.
  return context.result(
      out, [&context, call, heads, qkv, out, log_sum_exp](const Tensor& grad_out) {
        Tensor grad = context.like(qkv.value);
        const Qkv grads = split(grad, heads);
        context.device.launch(
            kernels::AttentionBackward{call, grad_out.matrix(), grads.q, grads.k, grads.v});
        qkv.grad->add(context.device, std::move(grad));
      });
}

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
               {std::max(table.shape()[0], context.seq_len), heads.width});
  return context.result(rotate(context, in, heads, table, false),
                        [&context, heads, table, input = qkv.grad](const Tensor& grad) {
                          input->add(context.device, rotate(context, grad, heads, table, true));
                        });
}

}  // namespace trainer::ops
