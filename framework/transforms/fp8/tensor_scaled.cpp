#include "framework/transforms/fp8/tensor_scaled.h"

#include "framework/transforms/fp8/operand.h"

namespace trainer::fp8 {
namespace {

// Only a tensor-parallel rank's slice of a layer can have features that need padding.
int64_t padded(int64_t extent) { return round_up(extent, kMultiple); }

Tensor allocate_operand(Device& device, DType format, const Shape& shape, bool has_padding) {
  return has_padding ? device.zeros(format, shape) : device.empty(format, shape);
}

bool needs_padding(const Matrix& matrix) {
  return matrix.rows % kMultiple != 0 || matrix.cols % kMultiple != 0;
}

Tensor transpose(Device& device, const Matrix& in) {
  Tensor out =
      allocate_operand(device, in.dtype, {padded(in.cols), padded(in.rows)}, needs_padding(in));
  device.launch(kernels::Fp8Transpose{in, out.matrix().block(0, 0, in.cols, in.rows)});
  return out;
}

Operand weight_operand(Device& device, Weight& weight, bool transposed) {
  if (!transposed && !needs_padding(weight.value.matrix()))
    return {weight.value, weight.inverse_scale};
  const Device::Charge charge(device, Use::Gathered);
  if (!weight.transposed) weight.transposed = transpose(device, weight.value.matrix());
  return {transposed ? weight.transposed : transpose(device, weight.transposed.matrix()),
          weight.inverse_scale};
}

class Fp8Matmul final : public ops::LinearMatmul {
 public:
  Fp8Matmul(Scaling& scaling, int64_t layer) : scaling_(scaling), layer_(layer) {}

  bool fuses_inputs() const override { return true; }

  Saved forward(ops::Context& context, const ops::Projection& layer, const ops::LinearInput& x,
                const Matrix& out) const override {
    const Cast input = cast(context, layer, Role::Input, x);
    multiply(context.device, {input.plain, input.inverse_scale},
             weight_operand(context.device, *layer.weight, layer.input_major),
             {.out = out, .bias = layer.bias_row(), .fast_accumulate = true});
    return {input.transposed, input.inverse_scale};
  }

  Saved save_recomputed(ops::Context& context, const ops::Projection& layer,
                        const ops::LinearInput& x) const override {
    const Cast input = cast(context, layer, Role::Input, x);
    return {input.transposed, input.inverse_scale};
  }

  void backward(ops::Context& context, const ops::Projection& layer, const Saved& saved,
                const ops::CastInput& grad_out, const Matrix& grad_in) const override {
    Device& device = context.device;
    const Cast grad = cast(context, layer, Role::Gradient, grad_out);
    multiply(device, {grad.plain, grad.inverse_scale},
             weight_operand(device, *layer.weight, !layer.input_major), {.out = grad_in});
    add_weight_gradient(device, layer, {saved.input, saved.inverse_scale},
                        {grad.transposed, grad.inverse_scale});
  }

 private:
  struct Cast {
    Tensor plain, transposed, inverse_scale;
  };

  /// The weight's gradient sums over tokens, so it needs the transpose too.
  Cast cast(ops::Context& context, const ops::Projection& layer, Role role,
            const ops::CastInput& in) const {
    const DType format = scaling_.format(role);
    const int64_t features = padded(in.cols());
    const auto allocate = [&](const Shape& reserved, const Shape& shape) {
      return allocate_operand(context.device, format, reserved, features > in.cols())
          .view(0, shape);
    };
    const int64_t reserved = context.reserved(in.rows());
    Cast result;
    if (context.training() && layer.weight->trainable)
      result.transposed = allocate({features, padded(reserved)}, {features, padded(in.rows())});
    result.plain = allocate({reserved, features}, {in.rows(), features});
    result.inverse_scale = scaling_.cast(
        layer_, role, in, result.plain.matrix().col_range(0, in.cols()),
        result.transposed ? result.transposed.matrix().row_range(0, in.cols()) : Matrix{},
        context.training());
    return result;
  }

  Scaling& scaling_;
  int64_t layer_;
};

class Fp8Quantizer final : public nn::WeightQuantizer {
 public:
  Fp8Quantizer(Scaling& scaling, int64_t layer) : scaling_(scaling), layer_(layer) {}

  DType dtype() const override { return scaling_.format(Role::Weight); }
  void encode(const Matrix& master, const Matrix& out, Weight& weight, bool training) override {
    weight.inverse_scale = scaling_.cast(layer_, Role::Weight, master, out, {}, training);
  }
  bool is_delayed() const override { return scaling_.delayed(); }
  kernels::WeightCast next_cast(const Tensor& out) const override {
    return scaling_.next_weight_cast(layer_, out);
  }

 private:
  Scaling& scaling_;
  int64_t layer_;
};

}  // namespace

std::unique_ptr<ops::LinearMatmul> make_tensor_scaled_matmul(Scaling& scaling, int64_t layer) {
  return std::make_unique<Fp8Matmul>(scaling, layer);
}

std::unique_ptr<nn::WeightQuantizer> make_quantizer(Scaling& scaling, int64_t layer) {
  return std::make_unique<Fp8Quantizer>(scaling, layer);
}

}  // namespace trainer::fp8
