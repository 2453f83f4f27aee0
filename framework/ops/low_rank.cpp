#include "framework/ops/low_rank.h"

namespace trainer::ops {
namespace {

/// Some columns of a tensor, which this keeps alive.
struct Columns {
  Tensor owner;
  Matrix view;
};

/// A mask counts features from 0, so a slice of them is first moved to its place in the whole.
Columns dropped(Context& context, const Tensor& x, const Dropout& mask, int64_t first_feature) {
  Matrix in = x.matrix();
  if (!mask.active()) return {x, in};
  const Tensor wide = context.activation(in.rows, first_feature + in.cols);
  const Matrix own = wide.matrix().col_range(first_feature, in.cols);
  if (first_feature > 0) {
    context.device.zero(wide);
    context.device.launch(kernels::Convert{std::exchange(in, wide.matrix()), own});
  }
  context.device.launch(kernels::DropoutAdd{.in = in, .out = wide.matrix(), .dropout = mask});
  return {wide, own};
}

Tensor scaled(Context& context, const Tensor& x, float scale) {
  if (scale == 1.0F) return x;
  Tensor out = context.like(x);
  context.device.launch(kernels::Convert{.in = x.matrix(), .out = out.matrix(), .scale = scale});
  return out;
}

/// out += a b^T
void add_matmul(Context& context, const Matrix& a, const Matrix& b, const Matrix& out) {
  const bool in_place = out.dtype == DType::F32;
  const Tensor term = in_place ? Tensor() : context.activation(out.rows, out.cols);
  context.device.launch(kernels::Matmul{.a = a,
                                        .b = b,
                                        .out = in_place ? out : term.matrix(),
                                        .transpose_b = true,
                                        .accumulate = in_place});
  if (!in_place) context.device.launch(kernels::Convert{term.matrix(), out, true});
}

/// Adds to the gradient of `up`, and returns that of the first matmul.
Tensor backward_through_up(Context& context, const LowRank& layer, const Tensor& middle,
                           const Matrix& grad_out) {
  const int64_t rank = layer.rank();
  const Tensor grad_middle = context.like(middle);
  const auto grad_up =
      layer.up->trainable ? layer.up->grad_to_write(context.device) : Weight::GradTarget{};
  layer.for_each_run([&](const LowRank::Run& run, int64_t column, int64_t row) {
    const Matrix grad = grad_out.col_range(run.first, run.count);
    context.device.launch(kernels::Matmul{.a = grad,
                                          .b = layer.up->value.matrix().row_range(row, run.count),
                                          .out = grad_middle.matrix().col_range(column, rank)});
    if (!layer.up->trainable) return;
    context.device.launch(kernels::Matmul{.a = grad,
                                          .b = middle.matrix().col_range(column, rank),
                                          .out = grad_up.matrix.row_range(row, run.count),
                                          .transpose_a = true,
                                          .accumulate = grad_up.accumulate});
  });
  return scaled(context, grad_middle, layer.scale);
}

/// Adds to the gradient of `down`, and returns that of `x`.
Tensor backward_through_down(Context& context, const LowRank& layer, const Tensor& x,
                             const Dropout& mask, const Matrix& grad_middle) {
  if (layer.down->trainable) {
    const auto grad_down = layer.down->grad_to_write(context.device);
    context.device.launch(kernels::Matmul{.a = grad_middle,
                                          .b = dropped(context, x, mask, layer.first_input).view,
                                          .out = grad_down.matrix,
                                          .transpose_a = true,
                                          .accumulate = grad_down.accumulate});
  }
  Tensor grad = context.like(x);
  context.device.launch(kernels::Matmul{grad_middle, layer.down->value.matrix(), grad.matrix()});
  if (mask.active()) {
    context.device.launch(
        kernels::Convert{dropped(context, grad, mask, layer.first_input).view, grad.matrix()});
  }
  return grad;
}

}  // namespace

Variable add_low_rank(Context& context, const Variable& x, Variable y, const LowRank& layer,
                      const Dropout& mask) {
  const int64_t rows = y.value.shape()[0];
  const int64_t rank = layer.rank();
  expect_shape("an adapter's input", x.value.shape(), {rows, layer.down->shape[1]});
  Tensor middle = context.activation(rows, layer.down->shape[0]);
  context.device.launch(
      kernels::Matmul{.a = dropped(context, x.value, mask, layer.first_input).view,
                      .b = layer.down->value.matrix(),
                      .out = middle.matrix(),
                      .transpose_b = true});
  middle = scaled(context, middle, layer.scale);
  layer.for_each_run([&](const LowRank::Run& run, int64_t column, int64_t row) {
    add_matmul(context, middle.matrix().col_range(column, rank),
               layer.up->value.matrix().row_range(row, run.count),
               y.value.matrix().col_range(run.first, run.count));
  });
  return context.result(
      std::move(y.value), [&context, layer, mask, x, middle, base = y.grad](Tensor grad_out) {
        const Tensor grad_middle = backward_through_up(context, layer, middle, grad_out.matrix());
        x.grad->add(context.device,
                    backward_through_down(context, layer, x.value, mask, grad_middle.matrix()));
        base->add(context.device, std::move(grad_out));
      });
}

}  // namespace trainer::ops
