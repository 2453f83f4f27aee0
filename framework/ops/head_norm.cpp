#include "framework/ops/head_norm.h"

namespace trainer::ops {
namespace {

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

Variable norm_heads(Context& context, Variable qkv, const Heads& heads, Weight& for_queries,
                    Weight& for_keys, float eps) {
  const Tensor in = std::move(qkv.value);
  expect_shape("a head norm's input", in.shape(), {in.shape()[0], heads.qkv_features()});
  for (const Weight* weight : {&for_queries, &for_keys})
    expect_shape("a head norm's weight", weight->shape, {heads.width});
  Tensor out = context.writable(in);
  const HeadNorm queries(context, heads.split(out).q, for_queries, eps);
  const HeadNorm keys(context, heads.split(out).k, for_keys, eps);
  return context.result(std::move(out),
                        [&context, heads, queries, keys, input = qkv.grad](const Tensor& grad_out) {
                          Tensor grad = context.writable(grad_out);
                          queries.backward(context, heads.split(grad).q);
                          keys.backward(context, heads.split(grad).k);
                          input->add(context.device, std::move(grad));
                        });
}

}  // namespace trainer::ops
