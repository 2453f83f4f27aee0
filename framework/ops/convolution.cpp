#include "framework/ops/convolution.h"

namespace trainer::ops {
namespace {

/// What each output reads of `x`, as one row.
class Windows {
 public:
  Windows(const Context& context, const Tensor& x, int64_t taps, int64_t stride) {
    const Matrix in = x.matrix();
    view_ = {in.data, in.dtype, (in.rows - taps) / stride + 1, taps * in.cols, stride * in.cols};
    // cuBLASLt takes no rows that overlap.
    const bool readable = stride >= taps || !context.device.info().is_gpu();
    if (readable && in.dtype == context.dtype) return;
    copy_ = context.activation(view_.rows, view_.cols);
    context.device.launch(kernels::Convert{view_, copy_.matrix()});
    view_ = copy_.matrix();
  }

  const Matrix& matrix() const { return view_; }

 private:
  Matrix view_;
  Tensor copy_;
};

/// [a, b, c] as [a, c * b].
Tensor swap_inner_axes(Device& device, const Tensor& in, const Shape& shape, DType dtype) {
  const Tensor out = device.empty(dtype, {shape[0], shape[2], shape[1]});
  device.launch(kernels::Rearrange{in.data(),
                                   in.dtype(),
                                   {{}, {shape[0], shape[1] * shape[2]}, {shape[2], 1}},
                                   shape[2],
                                   out.matrix()});
  return out.view(0, {shape[0], shape[2] * shape[1]});
}

/// The passes of a NormedConvolution. Clips are spaced out with rows of zeros, so that one matmul
/// for each group serves them all.
class GroupedPasses {
 public:
  GroupedPasses(Context& context, Clips clips, const NormedConvolution& layer)
      : context_(context),
        device_(context.device),
        clips_(std::move(clips)),
        layer_(layer),
        channels_(layer.direction->shape[0]),
        group_(layer.direction->shape[1]),
        taps_(layer.direction->shape[2]),
        gap_(taps_ / 2),
        outputs_(rows_of(clips_) + (std::ssize(clips_) - 1) * gap_) {}

  Tensor forward(const Tensor& x) const {
    const Tensor filters =
        swap_inner_axes(device_, normed().weight, layer_.direction->shape, context_.dtype);
    const Tensor out = context_.activation(outputs_, channels_);
    for_groups(spread(x), 0, [&](int64_t first, const Matrix& windows) {
      device_.launch(kernels::Matmul{.a = windows,
                                     .b = filters.matrix().row_range(first, group_),
                                     .out = out.matrix().col_range(first, group_),
                                     .transpose_b = true,
                                     .bias = layer_.bias->value.matrix().col_range(first, group_)});
    });
    return pack(out);
  }

  Tensor backward(const Tensor& x, const Tensor& grad_out) const {
    if (layer_.bias->trainable) {
      device_.launch(kernels::ColumnSum{grad_out.matrix(),
                                        layer_.bias->grad_to_add(device_).row<float>(0), true});
    }
    const Normed layer = normed();
    const Tensor spaced_grad = spread(grad_out);
    if (layer_.direction->trainable || layer_.length->trainable)
      add_weight_gradients(x, spaced_grad, layer.moments);
    return input_gradient(layer.weight, spaced_grad);
  }

 private:
  struct Normed {
    Tensor weight, moments;
  };

  Normed normed() const {
    Normed layer{context_.like(layer_.direction->value), device_.empty(DType::F32, {2, taps_})};
    device_.launch(kernels::ColumnNorm{.kind = kernels::ColumnNorm::Kind::UnitLength,
                                       .in = layer_.direction->value.matrix(),
                                       .out = layer.weight.matrix(),
                                       .weight = layer_.length->value.data<float>(),
                                       .moments = layer.moments.data<float>()});
    return layer;
  }

  Matrix spaced_rows(const Tensor& spaced, int64_t clip, int64_t margin) const {
    return spaced.matrix().row_range(margin + clips_[clip].first + clip * gap_, clips_[clip].count);
  }

  /// With a gap before and after each clip.
  Tensor spread(const Tensor& packed) const {
    Tensor spaced = device_.zeros(context_.dtype, {outputs_ + 2 * gap_, channels_});
    for (int64_t clip = 0; clip < std::ssize(clips_); ++clip) {
      device_.launch(kernels::Convert{packed.rows(clips_[clip].first, clips_[clip].count).matrix(),
                                      spaced_rows(spaced, clip, gap_)});
    }
    return spaced;
  }

  /// From rows with a gap between clips.
  Tensor pack(const Tensor& spaced) const {
    Tensor packed = context_.activation(rows_of(clips_), channels_);
    for (int64_t clip = 0; clip < std::ssize(clips_); ++clip) {
      device_.launch(
          kernels::Convert{spaced_rows(spaced, clip, 0),
                           packed.rows(clips_[clip].first, clips_[clip].count).matrix()});
    }
    return packed;
  }

  /// Calls body(first channel, windows) for each group.
  template <class Body>
  void for_groups(const Tensor& spaced, int64_t first_row, const Body& body) const {
    const int64_t rows = outputs_ + taps_ - 1;
    const Tensor strip = context_.activation(rows, group_);
    for (int64_t first = 0; first < channels_; first += group_) {
      device_.launch(
          kernels::Convert{spaced.matrix().block(first_row, first, rows, group_), strip.matrix()});
      body(first, Windows(context_, strip, taps_, 1).matrix());
    }
  }

  /// A convolution too: with the taps reversed, and inputs and outputs swapped.
  Tensor input_gradient(const Tensor& weight, const Tensor& spaced_grad) const {
    const Tensor reversed = context_.activation(channels_ * taps_, group_);
    const int64_t filter = group_ * taps_;
    device_.launch(
        kernels::Rearrange{weight.data<float>() + taps_ - 1,
                           DType::F32,
                           {{channels_ / group_, group_ * filter}, {taps_, -1}, {group_, filter}},
                           taps_,
                           reversed.matrix()});
    const Tensor out = context_.activation(outputs_, channels_);
    for_groups(spaced_grad, 2 * gap_ + 1 - taps_, [&](int64_t first, const Matrix& windows) {
      device_.launch(kernels::Matmul{.a = windows,
                                     .b = reversed.matrix().row_range(first * taps_, filter),
                                     .out = out.matrix().col_range(first, group_)});
    });
    return pack(out);
  }

  void add_weight_gradients(const Tensor& x, const Tensor& spaced_grad,
                            const Tensor& moments) const {
    Tensor grad = device_.empty(DType::F32, {channels_, taps_ * group_});
    for_groups(spread(x), 0, [&](int64_t first, const Matrix& windows) {
      device_.launch(kernels::Matmul{.a = spaced_grad.matrix().block(gap_, first, outputs_, group_),
                                     .b = windows,
                                     .out = grad.matrix().row_range(first, group_),
                                     .transpose_a = true});
    });
    grad = swap_inner_axes(device_, grad, {channels_, taps_, group_}, DType::F32);
    const auto grad_of = [&](Weight* weight) {
      return weight->trainable ? weight->grad_to_add(device_) : Matrix{};
    };
    device_.launch(
        kernels::WeightNormBackward{.in = layer_.direction->value.matrix(),
                                    .grad_out = grad.view(0, layer_.direction->shape).matrix(),
                                    .grad_in = grad_of(layer_.direction),
                                    .weight = layer_.length->value.data<float>(),
                                    .moments = moments.data<float>(),
                                    .grad_weight = grad_of(layer_.length).row<float>(0)});
  }

  Context& context_;
  Device& device_;
  Clips clips_;
  NormedConvolution layer_;
  int64_t channels_, group_, taps_, gap_, outputs_;
};

}  // namespace

FrozenConvolution::FrozenConvolution(const Context& context, const Weight& weight,
                                     const Weight* bias, int64_t stride)
    : filters_(swap_inner_axes(context.device, weight.value, weight.shape, context.dtype)),
      bias_(bias ? bias->value.matrix() : Matrix{}),
      channels_(weight.shape[1]),
      taps_(weight.shape[2]),
      stride_(stride) {}

Tensor FrozenConvolution::operator()(const Context& context, const Tensor& x) const {
  expect_shape("a convolution's input", x.shape(), {std::max(x.shape()[0], taps_), channels_});
  const Windows windows(context, x, taps_, stride_);
  Tensor out = context.activation(windows.matrix().rows, filters_.shape()[0]);
  context.device.launch(kernels::Matmul{.a = windows.matrix(),
                                        .b = filters_.matrix(),
                                        .out = out.matrix(),
                                        .transpose_b = true,
                                        .bias = bias_});
  return out;
}

void normalize_channels(const Context& context, const Tensor& x, const Weight& weight,
                        const Weight& bias, float eps) {
  expect_shape("a group norm's input", x.shape(), {x.shape()[0], weight.shape[0]});
  const Tensor moments = context.device.empty(DType::F32, {2, weight.shape[0]});
  context.device.launch(kernels::ColumnNorm{kernels::ColumnNorm::Kind::Standard, eps, x.matrix(),
                                            x.matrix(), weight.value.data<float>(),
                                            bias.value.data<float>(), moments.data<float>()});
}

Variable clip_convolution(Context& context, const Variable& x, const Clips& clips,
                          const NormedConvolution& layer) {
  expect_shape("a convolution's input", x.value.shape(),
               {rows_of(clips), layer.direction->shape[0]});
  const GroupedPasses passes(context, clips, layer);
  return context.result(passes.forward(x.value), [&context, passes, x](const Tensor& grad_out) {
    x.grad->add(context.device, passes.backward(x.value, grad_out));
  });
}

}  // namespace trainer::ops
