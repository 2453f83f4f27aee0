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

/// `tensor` itself if nothing else sees it, else a copy.
Tensor writable(Context& context, const Tensor& tensor) {
  Tensor out = context.reuse(tensor);
  if (out.data() != tensor.data())
    context.device.launch(kernels::Convert{tensor.matrix(), out.matrix()});
  return out;
}

Tensor rotate(Context& context, const Tensor& qkv, const Heads& heads, const Tensor& table,
              bool inverse) {
  Tensor out = writable(context, qkv);
  const Matrix rotated = out.matrix().col_range(0, (heads.query + heads.key_value) * heads.width);
  const Matrix angles = table.rows(context.first_position, context.seq_len).matrix();
  context.device.launch(kernels::Rope{rotated, angles, context.seq_len, inverse,
                                      context.packing.positions.data<int32_t>()});
  return out;
}

kernels::Attention describe(int64_t seq_len, const Qkv& in, const Heads& heads, const Tensor& out,
                            const Tensor& log_sum_exp) {
  return {.batch = in.q.rows / seq_len,
          .seq_len = seq_len,
          .heads = heads.query,
          .kv_heads = heads.key_value,
          .head_dim = heads.width,
          .scale = static_cast<float>(1 / std::sqrt(heads.width)),
          .q = in.q,
          .k = in.k,
          .v = in.v,
          .out = out.matrix(),
          .log_sum_exp = log_sum_exp.data<float>()};
}

/// Keeps position p in row p % rows of `ring`, in place of one that has left the window.
void remember(Context& context, const Matrix& keys_and_values, const Matrix& ring) {
  for (int64_t row = std::max<int64_t>(0, keys_and_values.rows - ring.rows);
       row < keys_and_values.rows;) {
    const int64_t slot = (context.first_position + row) % ring.rows;
    const int64_t count = std::min(ring.rows - slot, keys_and_values.rows - row);
    context.device.launch(
        kernels::Convert{keys_and_values.row_range(row, count), ring.row_range(slot, count)});
    row += count;
  }
}

/// The norm of the heads of q or of k. Norm kernels take rows, so it works on a copy with a row for
/// each head, which the backward pass needs anyway.
class HeadNorm {
 public:
  HeadNorm(Context& context, const Matrix& heads, Weight& weight, float eps)
      : weight_(&weight),
        in_(by_head(context, heads)),
        moments_(context.per_token(DType::F32, {in_.shape()[0], 2})) {
    const Tensor out = context.like(in_);
    context.device.launch(kernels::Norm{.kind = kernels::NormKind::Rms,
                                        .eps = eps,
                                        .in = in_.matrix(),
                                        .out = out.matrix(),
                                        .weight = weight.value.data<float>(),
                                        .moments = moments_.data<float>()});
    context.device.launch(kernels::Convert{shaped_as(heads, out), heads});
  }

  void backward(Context& context, const Matrix& grad_heads) const {
    Device& device = context.device;
    const Tensor grad = by_head(context, grad_heads);
    device.launch(kernels::NormBackward{
        .kind = kernels::NormKind::Rms,
        .in = in_.matrix(),
        .grad_out = grad.matrix(),
        .grad_in = grad.matrix(),
        .weight = weight_->value.data<float>(),
        .moments = moments_.data<float>(),
        .grad_weight = weight_->trainable ? weight_->grad_to_add(device).row<float>(0) : nullptr});
    device.launch(kernels::Convert{shaped_as(grad_heads, grad), grad_heads});
  }

 private:
  static Matrix shaped_as(const Matrix& heads, const Tensor& copy) {
    return copy.view(0, {heads.rows, heads.cols}).matrix();
  }

  Tensor by_head(Context& context, const Matrix& heads) const {
    const int64_t width = weight_->shape[0];
    Tensor copy = context.activation(heads.count() / width, width);
    context.device.launch(kernels::Convert{heads, shaped_as(heads, copy)});
    return copy;
  }

  Weight* weight_;
  Tensor in_, moments_;
};

}  // namespace

Variable attention(Context& context, const Variable& qkv, const Heads& heads, const Dropout& mask,
                   AttentionMask reach) {
  const Packing& packing = context.packing;
  const int64_t rows =
      packing ? packing.rows : qkv.value.shape()[0] / context.seq_len * context.seq_len;
  expect_shape("attention's input", qkv.value.shape(), {rows, heads.qkv_features()});
  const Tensor out = context.activation(rows, heads.query * heads.width);
  const Tensor log_sum_exp = context.per_token(DType::F32, {rows, heads.query});
  kernels::Attention call =
      describe(context.seq_len, split(qkv.value, heads), heads, out, log_sum_exp);
  if (packing) {
    call.batch = packing.sequences;
    call.seq_len = packing.longest;
    call.cu_seqlens = packing.cu_seqlens.data<int32_t>();
    call.host_cu_seqlens = packing.host_cu_seqlens;
  }
  call.dropout = mask;
  call.causal = reach.causal;
  call.window = reach.window;
  call.choice = context.attention;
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

Variable cached_attention(Context& context, const Variable& qkv, const Heads& heads, int64_t window,
                          const std::string& layer) {
  const int64_t first = context.first_position;
  const int64_t most = context.cache->positions;
  if (context.training() || first + context.seq_len > most)
    throw std::logic_error("a cache serves no training, and no more than its positions");
  expect_shape("cached attention's input", qkv.value.shape(),
               {first == 0 ? context.seq_len : 1, heads.qkv_features()});
  Qkv in = split(qkv.value, heads);
  Tensor& ring = context.cache->layers[layer];
  if (!ring) ring = context.activation(window > 0 ? std::min(window, most) : most, 2 * in.k.cols);
  remember(context, qkv.value.matrix().col_range(in.q.cols, 2 * in.k.cols), ring.matrix());
  if (first == 0) return attention(context, qkv, heads, {}, {.window = window});

  // The one query sees all that the ring holds, so its order does not matter.
  const int64_t keys = std::min(first + 1, ring.shape()[0]);
  in.k = ring.matrix().block(0, 0, keys, in.k.cols);
  in.v = ring.matrix().block(0, in.k.cols, keys, in.k.cols);
  Tensor out = context.activation(1, in.q.cols);
  const Tensor log_sum_exp = context.device.empty(DType::F32, {heads.query});
  kernels::Attention call = describe(1, in, heads, out, log_sum_exp);
  call.past = keys - 1;
  context.device.launch(call);
  return {std::move(out)};
}

Variable norm_heads(Context& context, Variable qkv, const Heads& heads, Weight& for_queries,
                    Weight& for_keys, float eps) {
  const Tensor in = std::move(qkv.value);
  expect_shape("a head norm's input", in.shape(), {in.shape()[0], heads.qkv_features()});
  for (const Weight* weight : {&for_queries, &for_keys})
    expect_shape("a head norm's weight", weight->shape, {heads.width});
  Tensor out = writable(context, in);
  const HeadNorm queries(context, split(out, heads).q, for_queries, eps);
  const HeadNorm keys(context, split(out, heads).k, for_keys, eps);
  return context.result(std::move(out),
                        [&context, heads, queries, keys, input = qkv.grad](const Tensor& grad_out) {
                          Tensor grad = writable(context, grad_out);
                          queries.backward(context, split(grad, heads).q);
                          keys.backward(context, split(grad, heads).k);
                          input->add(context.device, std::move(grad));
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
               {std::max(table.shape()[0], context.first_position + context.seq_len), heads.width});
  return context.result(rotate(context, in, heads, table, false),
                        [&context, heads, table, input = qkv.grad](const Tensor& grad) {
                          input->add(context.device, rotate(context, grad, heads, table, true));
                        });
}

}  // namespace trainer::ops
