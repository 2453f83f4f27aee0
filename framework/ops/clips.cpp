#include "framework/ops/clips.h"

#include <array>
#include <cmath>

namespace trainer::ops {
namespace {

Matrix part(const Tensor& tensor, Range range) {
  return tensor.matrix().row_range(range.first, range.count);
}

/// The mask of a micro-batch that is this one clip.
Dropout alone(Dropout mask, const Clips& clips, size_t clip) {
  mask.first_sample += static_cast<uint32_t>(clip);
  mask.seq_len = static_cast<uint32_t>(clips[clip].count);
  return mask;
}

Tensor masked(Context& context, const Tensor& x, const Clips& clips, const Dropout& mask) {
  Tensor out = context.reuse(x);
  for (size_t clip = 0; clip < clips.size(); ++clip) {
    context.device.launch(kernels::DropoutAdd{.in = part(x, clips[clip]),
                                              .out = part(out, clips[clip]),
                                              .dropout = alone(mask, clips, clip)});
  }
  return out;
}

/// The same values, in storage that may be overwritten.
Tensor writable(Context& context, const Tensor& x) {
  Tensor out = context.reuse(x);
  if (out.data() != x.data()) context.device.launch(kernels::Convert{x.matrix(), out.matrix()});
  return out;
}

Tensor cleared(Context& context, const Tensor& x, const std::vector<Patch>& patches) {
  Tensor out = writable(context, x);
  const Tensor zeros = context.device.zeros(x.dtype(), {x.shape()[1]});
  for (const auto& [rows, cols] : patches) {
    context.device.launch(kernels::Convert{{zeros.data(), x.dtype(), rows.count, cols.count, 0},
                                           part(out, rows).col_range(cols.first, cols.count)});
  }
  return out;
}

}  // namespace

Clips pack_clips(const std::vector<int64_t>& lengths) {
  Clips clips;
  for (const int64_t length : lengths) clips.push_back({rows_of(clips), length});
  return clips;
}

int64_t rows_of(const Clips& clips) {
  return clips.empty() ? 0 : clips.back().first + clips.back().count;
}

Variable clip_dropout(Context& context, Variable x, const Clips& clips, const Dropout& mask) {
  if (!mask.active()) return x;
  const Tensor in = std::move(x.value);
  expect_shape("dropout's input", in.shape(), with_rows(in.shape(), rows_of(clips)));
  return context.result(masked(context, in, clips, mask),
                        [&context, input = x.grad, clips, mask](const Tensor& grad) {
                          input->add(context.device, masked(context, grad, clips, mask));
                        });
}

Variable clip_attention(Context& context, const Variable& qkv, const Clips& clips,
                        const Heads& heads, const Dropout& mask) {
  const int64_t rows = rows_of(clips);
  const int64_t queries = heads.query * heads.width;
  const int64_t keys = heads.key_value * heads.width;
  expect_shape("attention's input", qkv.value.shape(), {rows, heads.qkv_features()});
  const Tensor out = context.activation(rows, queries);
  const Tensor log_sum_exp = context.device.empty(DType::F32, {rows, heads.query});
  std::vector<kernels::Attention> calls;
  for (size_t clip = 0; clip < clips.size(); ++clip) {
    const Matrix in = part(qkv.value, clips[clip]);
    kernels::Attention call{.batch = 1,
                            .seq_len = in.rows,
                            .heads = heads.query,
                            .kv_heads = heads.key_value,
                            .head_dim = heads.width,
                            .scale = static_cast<float>(1 / std::sqrt(heads.width)),
                            .q = in.col_range(0, queries),
                            .k = in.col_range(queries, keys),
                            .v = in.col_range(queries + keys, keys),
                            .out = part(out, clips[clip]),
                            .log_sum_exp = part(log_sum_exp, clips[clip]).row<float>(0),
                            .dropout = alone(mask, clips, clip)};
    call.causal = false;
    context.device.launch(calls.emplace_back(call));
  }

  // The calls only point into these tensors, so the node holds them too.
  return context.result(
      out, [&context, calls, clips, queries, keys, qkv, out, log_sum_exp](const Tensor& grad_out) {
        Tensor grad = context.like(qkv.value);
        for (size_t clip = 0; clip < clips.size(); ++clip) {
          const Matrix own = part(grad, clips[clip]);
          context.device.launch(kernels::AttentionBackward{
              calls[clip], part(grad_out, clips[clip]), own.col_range(0, queries),
              own.col_range(queries, keys), own.col_range(queries + keys, keys)});
        }
        qkv.grad->add(context.device, std::move(grad));
      });
}

Variable add_attention_bias(Context& context, Variable qkv, const Heads& heads, Weight& bias) {
  const Tensor in = std::move(qkv.value);
  expect_shape("attention's bias", bias.shape, {heads.qkv_features()});
  expect_shape("attention's input", in.shape(), {in.shape()[0], heads.qkv_features()});
  const int64_t keys = heads.key_value * heads.width;
  const std::array<Range, 2> biased{{{0, heads.query * heads.width}, {bias.shape[0] - keys, keys}}};
  Tensor out = writable(context, in);
  const Matrix copies{bias.value.data(), bias.value.dtype(), in.shape()[0], bias.shape[0], 0};
  for (const Range cols : biased) {
    context.device.launch(kernels::Convert{copies.col_range(cols.first, cols.count),
                                           out.matrix().col_range(cols.first, cols.count), true});
  }
  return context.result(std::move(out), [&context, &bias, biased, input = qkv.grad](Tensor grad) {
    for (const Range cols : biased) {
      if (!bias.trainable) break;
      float* sums = bias.grad_to_add(context.device).row<float>(0) + cols.first;
      context.device.launch(
          kernels::ColumnSum{grad.matrix().col_range(cols.first, cols.count), sums, true});
    }
    input->add(context.device, std::move(grad));
  });
}

Variable replace_rows(Context& context, Variable x, std::vector<Range> ranges, Weight& row) {
  const Tensor in = std::move(x.value);
  expect_shape("the rows to replace", in.shape(), {in.shape()[0], row.shape[0]});
  Tensor out = writable(context, in);
  for (const Range range : ranges) {
    const Matrix copies{row.value.data(), row.value.dtype(), range.count, row.shape[0], 0};
    context.device.launch(kernels::Convert{copies, part(out, range)});
  }
  return context.result(std::move(out), [&context, &row, ranges = std::move(ranges),
                                         input = x.grad](const Tensor& grad_out) {
    Device& device = context.device;
    Tensor grad = writable(context, grad_out);
    float* grad_row = row.trainable ? row.grad_to_add(device).row<float>(0) : nullptr;
    for (const Range range : ranges) {
      if (grad_row) device.launch(kernels::ColumnSum{part(grad, range), grad_row, true});
      device.zero(grad.rows(range.first, range.count));
    }
    input->add(device, std::move(grad));
  });
}

Variable clear_patches(Context& context, Variable x, const std::vector<Patch>& patches) {
  const Tensor in = std::move(x.value);
  return context.result(cleared(context, in, patches),
                        [&context, input = x.grad, patches](const Tensor& grad) {
                          input->add(context.device, cleared(context, grad, patches));
                        });
}

void ctc_loss(Context& context, const Variable& logits, const Clips& clips, const Tensor& labels,
              const std::vector<Transcript>& transcripts, int32_t blank) {
  Device& device = context.device;
  const Shape& shape = logits.value.shape();
  expect_shape("CTC's logits", shape, with_rows(shape, rows_of(clips)));
  expect_shape("CTC's labels", labels.shape(), with_rows(labels.shape(), std::ssize(clips)));
  const Tensor wide = device.empty(DType::F32, shape);
  device.launch(kernels::Convert{logits.value.matrix(), wide.matrix()});

  std::vector<Tensor> scratch;
  std::vector<kernels::Ctc::Clip> calls;
  for (int64_t clip = 0; clip < std::ssize(clips); ++clip) {
    const int64_t frames = clips[clip].count;
    scratch.push_back(
        device.empty(DType::F64, {kernels::Ctc::scratch_count(frames, context.training())}));
    calls.push_back({clips[clip].first, frames, labels.matrix().row<int32_t>(clip),
                     transcripts.at(clip).label_count, transcripts[clip].weight,
                     scratch.back().data<double>()});
  }
  const Tensor losses = device.empty(DType::F64, {std::ssize(clips)});
  device.launch(kernels::Ctc{wide.matrix(), calls, blank, losses.data<double>(),
                             context.loss_sum.data<double>(), context.training(),
                             context.loss_scale});
  if (!context.training()) return;
  Tensor grad = context.like(logits.value);
  device.launch(kernels::Convert{wide.matrix(), grad.matrix()});
  logits.grad->add(device, std::move(grad));
}

}  // namespace trainer::ops
