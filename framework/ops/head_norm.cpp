#include "framework/ops/head_norm.h"

#include <array>

namespace trainer::ops {
namespace {

/// The norm of q or of k. Norm kernels take rows, so it works on a copy whose rows are as wide as
/// the weight, which the backward pass needs anyway.
class HeadNorm {
 public:
  HeadNorm(Context& context, const Matrix& heads, const Normalization& layer)
      : layer_(layer),
        in_(in_rows(context, heads)),
        moments_(context.per_token(DType::F32, {in_.shape()[0], 2})) {}

  Tensor output(Context& context, const kernels::WholeRows& squares) const {
    Tensor out = context.like(in_);
    context.device.launch(kernels::Norm{.kind = NormKind::Rms,
                                        .eps = layer_.eps,
                                        .in = in_.matrix(),
                                        .out = out.matrix(),
                                        .weight = layer_.weight->value.data<float>(),
                                        .moments = moments_.data<float>(),
                                        .weight_offset = layer_.weight_offset,
                                        .whole = squares});
    return out;
  }

  void forward(Context& context, const Matrix& heads, const kernels::WholeRows& squares) const {
    context.device.launch(kernels::Convert{shaped_as(heads, output(context, squares)), heads});
  }

  void backward(Context& context, const Matrix& grad_heads,
                const kernels::WholeRows& products) const {
    Device& device = context.device;
    Weight& weight = *layer_.weight;
    const Tensor grad = in_rows(context, grad_heads);
    device.launch(kernels::NormBackward{
        .kind = NormKind::Rms,
        .in = in_.matrix(),
        .grad_out = grad.matrix(),
        .grad_in = grad.matrix(),
        .weight = weight.value.data<float>(),
        .moments = moments_.data<float>(),
        .grad_weight = weight.trainable ? weight.grad_to_add(device).row<float>(0) : nullptr,
        .weight_offset = layer_.weight_offset,
        .whole = products});
    device.launch(kernels::Convert{shaped_as(grad_heads, grad), grad_heads});
  }

 private:
  static Matrix shaped_as(const Matrix& heads, const Tensor& copy) {
    return copy.view(0, {heads.rows, heads.cols}).matrix();
  }

  Tensor in_rows(Context& context, const Matrix& heads) const {
    const int64_t width = layer_.weight->shape[0];
    Tensor copy = context.activation(heads.count() / width, width);
    context.device.launch(kernels::Convert{heads, shaped_as(heads, copy)});
    return copy;
  }

  Normalization layer_;
  Tensor in_, moments_;
};

using Sides = std::array<Matrix, 2>;

Sides queries_and_keys(const Heads& heads, const Tensor& qkv) {
  const Qkv all = heads.split(qkv);
  return {all.q, all.k};
}

/// For each token, a sum over the queries of all ranks and one over their keys.
class TokenSums {
 public:
  /// With no group there are no sums, and the kernels make their own.
  TokenSums(Context& context, kernels::Collective* group, const Sides& sides,
            const std::function<void(int side, const Matrix& sums)>& write_own) {
    if (!group) return;
    sums_ = context.per_token(DType::F32, {sides[0].rows, 2});
    for (const int side : {0, 1}) {
      rows_.at(side) = {sums_.matrix().col_range(side, 1), sides.at(side).cols * group->size()};
      write_own(side, rows_.at(side).sums);
    }
    context.device.all_reduce(*group, sums_, kernels::Reduction::Sum);
  }

  const kernels::WholeRows& operator[](int side) const { return rows_.at(side); }

 private:
  Tensor sums_;
  std::array<kernels::WholeRows, 2> rows_{};
};

/// `group` is the ranks between which each norm's features are divided, if they are.
Variable normalize(Context& context, Variable qkv, const Heads& heads, const Normalization& queries,
                   const Normalization& keys, kernels::Collective* group) {
  const Tensor in = std::move(qkv.value);
  expect_shape("a head norm's input", in.shape(), {in.shape()[0], heads.qkv_features()});
  Tensor out = context.writable(in);
  const Sides sides = queries_and_keys(heads, out);
  const TokenSums squares(context, group, sides, [&](int side, const Matrix& sums) {
    context.device.launch(kernels::RowSum{sides.at(side), sides.at(side), sums});
  });
  const auto run = [&](int side, const Normalization& layer) {
    HeadNorm norm(context, sides.at(side), layer);
    norm.forward(context, sides.at(side), squares[side]);
    return norm;
  };
  const std::array norms{run(0, queries), run(1, keys)};
  return context.result(std::move(out), [&context, heads, group, norms, squares,
                                         input = qkv.grad](const Tensor& grad_out) {
    Tensor grad = context.writable(grad_out);
    const Sides grads = queries_and_keys(heads, grad);
    const TokenSums products(context, group, grads, [&](int side, const Matrix& sums) {
      const Tensor output = norms.at(side).output(context, squares[side]);
      context.device.launch(kernels::RowSum{grads.at(side), output.matrix(), sums});
    });
    for (const int side : {0, 1}) norms.at(side).backward(context, grads.at(side), products[side]);
    input->add(context.device, std::move(grad));
  });
}

}  // namespace

Variable norm_heads(Context& context, Variable qkv, const Heads& heads,
                    const Normalization& queries, const Normalization& keys) {
  for (const Weight* weight : {queries.weight, keys.weight})
    expect_shape("a head norm's weight", weight->shape, {heads.width});
  return normalize(context, std::move(qkv), heads, queries, keys, nullptr);
}

Variable norm_across_heads(Context& context, Variable qkv, const Heads& heads,
                           const Normalization& queries, const Normalization& keys) {
  expect_shape("the query norm's weight", queries.weight->shape, {heads.query * heads.width});
  expect_shape("the key norm's weight", keys.weight->shape, {heads.key_value * heads.width});
  return normalize(context, std::move(qkv), heads, queries, keys, context.ranks.group);
}

}  // namespace trainer::ops
