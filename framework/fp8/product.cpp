#include "framework/fp8/product.h"

namespace trainer::fp8 {
namespace {

/// An FP8 matrix whose rows run along a product's inner extent, the only layout tensor cores take.
struct Operand {
  const Tensor& values;
  const Tensor& inverse_scale;
};

kernels::Matmul multiply(const Operand& a, const Operand& b, const Matrix& out) {
  return {.a = a.values.matrix(),
          .b = b.values.matrix(),
          .out = out,
          .transpose_b = true,
          .a_scale = a.inverse_scale.data<float>(),
          .b_scale = b.inverse_scale.data<float>()};
}

Operand weight_operand(Device& device, Weight& weight, bool transposed) {
  if (transposed && !weight.transposed) {
    weight.transposed = device.empty(weight.value.dtype(), {weight.shape[1], weight.shape[0]});
    device.launch(kernels::Fp8Transpose{weight.value.matrix(), weight.transposed.matrix()});
  }
  return {transposed ? weight.transposed : weight.value, weight.inverse_scale};
}

class Fp8Product final : public ops::Product {
 public:
  Fp8Product(Scaling& scaling, int64_t layer) : scaling_(scaling), layer_(layer) {}

  Saved forward(ops::Context& context, const ops::Projection& layer, const Tensor& x,
                const Matrix& out) const override {
    const Cast input = cast(context, Role::Input, x.matrix());
    auto call = multiply({input.plain, input.inverse_scale},
                         weight_operand(context.device, *layer.weight, layer.input_major), out);
    call.bias = layer.bias_row();
    call.fast_accumulate = true;
    context.device.launch(call);
    return {input.transposed, input.inverse_scale};
  }

  void backward(ops::Context& context, const ops::Projection& layer, const Saved& saved,
                const Matrix& grad_out, const Matrix& grad_in) const override {
    Device& device = context.device;
    const Cast grad = cast(context, Role::Gradient, grad_out);
    device.launch(multiply({grad.plain, grad.inverse_scale},
                           weight_operand(device, *layer.weight, !layer.input_major), grad_in));

    const Operand by_input{saved.input, saved.inverse_scale};
    const Operand by_output{grad.transposed, grad.inverse_scale};
    const auto target = layer.weight->grad_to_write(device);
    auto call = layer.input_major ? multiply(by_input, by_output, target.matrix)
                                  : multiply(by_output, by_input, target.matrix);
    call.accumulate = target.accumulate;
    device.launch(call);
  }

 private:
  struct Cast {
    Tensor plain, transposed, inverse_scale;
  };

  /// The weight's gradient sums over tokens, so training also needs the transpose, zero-padded.
  Cast cast(ops::Context& context, Role role, const Matrix& in) const {
    const DType format = scaling_.format(role);
    Cast result;
    if (context.training())
      result.transposed = context.device.empty(format, {in.cols, round_up(in.rows, kMultiple)});
    result.plain = context.device.empty(format, {in.rows, in.cols});
    result.inverse_scale = scaling_.cast(layer_, role, in, result.plain.matrix(),
                                         result.transposed.matrix(), context.training());
    return result;
  }

  Scaling& scaling_;
  int64_t layer_;
};

class Fp8Wire final : public nn::WireFormat {
 public:
  Fp8Wire(Scaling& scaling, int64_t layer) : scaling_(scaling), layer_(layer) {}

  DType dtype() const override { return scaling_.format(Role::Weight); }
  void encode(const Matrix& master, const Matrix& out, Weight& weight, bool training) override {
    weight.inverse_scale = scaling_.cast(layer_, Role::Weight, master, out, {}, training);
  }

 private:
  Scaling& scaling_;
  int64_t layer_;
};

}  // namespace

std::unique_ptr<ops::Product> make_product(Scaling& scaling, int64_t layer) {
  return std::make_unique<Fp8Product>(scaling, layer);
}

std::unique_ptr<nn::WireFormat> make_wire_format(Scaling& scaling, int64_t layer) {
  return std::make_unique<Fp8Wire>(scaling, layer);
}

}  // namespace trainer::fp8
