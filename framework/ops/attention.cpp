#include "framework/ops/attention.h"

#include "framework/ops/context_parallel.h"

namespace trainer::ops {
namespace {

kernels::Attention describe(int64_t seq_len, const Qkv& in, const Heads& heads, const Tensor& out,
                            const Tensor& log_sum_exp) {
  return {.batch = in.q.rows / seq_len,
          .seq_len = seq_len,
          .heads = heads.query,
          .kv_heads = heads.key_value,
          .head_dim = heads.width,
          .scale = static_cast<float>(heads.scale > 0 ? heads.scale : 1 / std::sqrt(heads.width)),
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

/// The columns of q, k and v that belong to one run.
Qkv columns_of(const Qkv& all, const HeadRun& run, int64_t width) {
  const auto key_columns = [&](const Matrix& matrix) {
    return matrix.col_range(run.first_key_value * width, run.key_value * width);
  };
  return {all.q.col_range(run.first_query * width, run.query * width), key_columns(all.k),
          key_columns(all.v)};
}

/// Over all rows of the micro-batch, with the heads that this rank has.
Variable attend(Context& context, const Variable& qkv, const HeadShare& share, const Dropout& mask,
                AttentionMask reach) {
  const Packing& packing = context.packing;
  const Heads& heads = share.heads;
  const int64_t rows = qkv.value.shape()[0];
  const Tensor out = context.narrowed(context.dtype, rows, heads.query * heads.width,
                                      share.most.query * heads.width);
  const Tensor log_sum_exp = context.narrowed(DType::F32, rows, heads.query, share.most.query);
  std::vector<kernels::Attention> calls;
  for (const HeadRun& run : share.runs) {
    kernels::Attention call =
        describe(context.seq_len, columns_of(heads.split(qkv.value), run, heads.width),
                 {run.query, run.key_value, heads.width, heads.scale}, out, log_sum_exp);
    call.out = call.out.col_range(run.first_query * heads.width, call.q.cols);
    call.log_sum_exp += run.first_query * rows;
    if (packing.cu_seqlens) {
      call.batch = packing.sequences;
      call.seq_len = packing.longest;
      call.cu_seqlens = packing.cu_seqlens.data<int32_t>();
      call.host_cu_seqlens = packing.host_cu_seqlens;
      call.limits = {context.reserved(rows), context.seq_len};
    }
    call.dropout = mask;
    call.dropout.first_position += (share.first_query + run.first_query) * mask.seq_len;
    call.causal = reach.causal;
    call.window = reach.window;
    call.choice = context.attention;
    context.device.launch(calls.emplace_back(call));
  }

  // The calls only point into these tensors, so the node holds them too.
  return context.result(
      out, [&context, calls, share, rows, qkv, out, log_sum_exp](const Tensor& grad_out) {
        const int64_t width = share.heads.width;
        Tensor grad = context.narrowed(context.dtype, rows, share.heads.qkv_features(),
                                       share.most.qkv_features());
        for (size_t i = 0; i < calls.size(); ++i) {
          const HeadRun& run = share.runs[i];
          const Qkv grads = columns_of(share.heads.split(grad), run, width);
          context.device.launch(kernels::AttentionBackward{
              calls[i], grad_out.matrix().col_range(run.first_query * width, run.query * width),
              grads.q, grads.k, grads.v});
        }
        qkv.grad->add(context.device, std::move(grad));
      });
}

}  // namespace

Variable attention(Context& context, const Variable& qkv, const Heads& heads, const Dropout& mask,
                   AttentionMask reach) {
  const int64_t rows = context.packing ? context.packing.rows
                                       : qkv.value.shape()[0] / context.seq_len * context.seq_len;
  expect_shape("attention's input", qkv.value.shape(), {rows, heads.qkv_features()});
  const kernels::Collective* group = context.context_parallel();
  if (!group) return attend(context, qkv, HeadShare::of(heads, 0, 1), mask, reach);
  const Variable own = attend(context, rows_to_heads(context, qkv, heads),
                              HeadShare::of(heads, group->rank(), group->size()), mask, reach);
  return heads_to_rows(context, own, heads);
}

Variable cached_attention(Context& context, const Variable& qkv, const Heads& heads, int64_t window,
                          const std::string& layer) {
  const int64_t first = context.first_position;
  const int64_t most = context.cache->positions;
  if (context.training() || first + context.seq_len > most)
    throw std::logic_error("a cache serves no training, and no more than its positions");
  expect_shape("cached attention's input", qkv.value.shape(),
               {first == 0 ? context.seq_len : 1, heads.qkv_features()});
  Qkv in = heads.split(qkv.value);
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

}  // namespace trainer::ops
