#include "framework/transforms/fp8/block_scaled.h"

#include "framework/transforms/fp8/operand.h"

namespace trainer::fp8 {
namespace {

using kernels::ScaleBlock;

struct Cast {
  /// Memory is taken as for `reserved_rows` rows of `in`.
  Cast(Device& device, const Matrix& in, int64_t reserved_rows, ScaleBlock block, bool wants_plain,
       bool wants_transposed) {
    kernels::Fp8BlockCast call{block, in};
    kernels::Fp8BlockCast full = call;
    full.in.rows = reserved_rows;
    const auto operand = [&](const Shape& shape, const Shape& reserved) {
      const int64_t scales = kernels::ScaleLayout{block, reserved[0], reserved[1]}.count();
      return Operand{device.empty(DType::E4M3, reserved).view(0, shape),
                     device.empty(DType::F32, {scales}), block};
    };
    if (wants_transposed)
      transposed = operand({call.cols(), call.rows()}, {full.cols(), full.rows()});
    if (wants_plain) plain = operand({call.rows(), call.cols()}, {full.rows(), full.cols()});
    call.out = plain.values.matrix();
    call.transposed = transposed.values.matrix();
    call.inverse_scales = plain.inverse_scale.data<float>();
    call.transposed_inverse_scales = transposed.inverse_scale.data<float>();
    device.launch(call);
  }

  Operand plain, transposed;
};

class BlockScaledMatmul final : public ops::LinearMatmul {
 public:
  explicit BlockScaledMatmul(bool rowwise)
      : block_(rowwise ? ScaleBlock::Row : ScaleBlock::Run128) {}

  Saved forward(ops::Context& context, const ops::Projection& layer, const ops::LinearInput& x,
                const Matrix& out) const override {
    const Cast input(context.device, x.matrix, context.reserved(x.matrix.rows), block_, true,
                     context.training() && layer.weight->trainable);
    multiply(context.device, input.plain, weight_operand(context.device, layer, layer.input_major),
             {.out = out, .bias = layer.bias_row(), .fast_accumulate = block_ == ScaleBlock::Row});
    return {input.transposed.values, input.transposed.inverse_scale};
  }

  Saved save_recomputed(ops::Context& context, const ops::Projection& /*layer*/,
                        const ops::LinearInput& x) const override {
    const Cast input(context.device, x.matrix, context.reserved(x.matrix.rows), block_, false,
                     true);
    return {input.transposed.values, input.transposed.inverse_scale};
  }

  void backward(ops::Context& context, const ops::Projection& layer, const Saved& saved,
                const ops::CastInput& grad_out, const Matrix& grad_in) const override {
    Device& device = context.device;
    const Cast grad(device, grad_out.matrix, context.reserved(grad_out.matrix.rows), block_, true,
                    layer.weight->trainable);
    multiply(device, grad.plain, weight_operand(device, layer, !layer.input_major),
             {.out = grad_in});
    add_weight_gradient(device, layer, {saved.input, saved.inverse_scale, block_}, grad.transposed);
  }

 private:
  Operand weight_operand(Device& device, const ops::Projection& layer, bool transposed) const {
    const Device::Charge charge(device, Use::Gathered);
    const Cast weight(device, layer.weight->value.matrix(), layer.weight->shape[0],
                      block_ == ScaleBlock::Row ? block_ : ScaleBlock::Square128, !transposed,
                      transposed);
    return transposed ? weight.transposed : weight.plain;
  }

  ScaleBlock block_;  // of activations and gradients
};

}  // namespace

std::unique_ptr<ops::LinearMatmul> make_block_scaled_matmul(Recipe recipe) {
  return std::make_unique<BlockScaledMatmul>(recipe == Recipe::Rowwise);
}

}  // namespace trainer::fp8
