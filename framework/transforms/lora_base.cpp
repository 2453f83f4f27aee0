#include "framework/transforms/lora_base.h"

#include <algorithm>

#include "framework/nn/token_tables.h"
#include "framework/transforms/lora.h"
#include "framework/transforms/transforms.h"
#include "framework/weights/nf4.h"

namespace trainer::transforms {
namespace {

using Base = LoraOptions::Base;

/// Dequantizes the weight for each matmul, so that only one layer is ever wide.
class Nf4Matmul final : public ops::LinearMatmul {
 public:
  Nf4Matmul(const nn::Parameter& weight, int64_t group) : weight_(weight), group_(group) {}

  Saved forward(ops::Context& context, const ops::Projection& layer, const ops::LinearInput& x,
                const Matrix& out) const override {
    context.device.launch(kernels::Matmul{.a = x.matrix,
                                          .b = operand(context, layer).matrix(),
                                          .out = out,
                                          .transpose_b = true,
                                          .bias = layer.bias_row()});
    return {};
  }

  Saved save_recomputed(ops::Context& /*context*/, const ops::Projection& /*layer*/,
                        const ops::LinearInput& /*x*/) const override {
    return {};
  }

  void backward(ops::Context& context, const ops::Projection& layer, const Saved& /*saved*/,
                const ops::CastInput& grad_out, const Matrix& grad_in) const override {
    context.device.launch(
        kernels::Matmul{grad_out.matrix, operand(context, layer).matrix(), grad_in});
  }

  /// [out, in], whichever way the layer's weight is described.
  Tensor operand(ops::Context& context, const ops::Projection& layer) const override {
    Tensor values = context.device.empty(context.dtype, {layer.out_features(), layer.in_features()},
                                         Use::Gathered);
    context.device.launch(kernels::Nf4Dequantize{layer.weight->value.matrix(), values.matrix(),
                                                 group_, weight_.first_packed_column()});
    return values;
  }

 private:
  const nn::Parameter& weight_;
  int64_t group_;
};

weights::Nf4Matrix matrix_of(const nn::Linear& linear, const nn::NamedTensor& part,
                             const std::string& prefix) {
  return {prefix + part.name, part.shape, linear.projection().input_major};
}

/// As in Transformers, the output head and routers are not quantized.
void quantize_layers(nn::Model& model) {
  const std::vector<nn::Linear*> heads = linears_of(*model.units().back());
  for (nn::Linear* linear : linears_of(model)) {
    nn::Parameter& weight = linear->weight();
    if (weight.weight.trainable || linear->is_tied() || linear->is_router() ||
        std::ranges::count(heads, linear) > 0 ||
        std::ranges::any_of(weight.parts(), &nn::NamedTensor::optional))
      continue;
    const weights::Nf4Matrix matrix = matrix_of(*linear, weight.parts().front(), "");
    weight.pack({weights::kNf4Suffix, matrix.input_major, matrix.group(),
                 kernels::nf4_words(matrix.group())});
    linear->set_matmul(std::make_unique<Nf4Matmul>(weight, matrix.group()));
  }
}

/// Empty if it is to be stored like a trained parameter.
std::optional<DType> frozen_dtype(const nn::Parameter& parameter, Base base,
                                  const SourceTypes& types) {
  if (base == Base::Fp32) return DType::F32;
  if (base == Base::Bf16) return DType::BF16;
  if (base == Base::Fp16) return DType::F16;
  const auto type_of = [&](const nn::NamedTensor& part) {
    const auto found = types.by_name.find(part.name);
    return found == types.by_name.end() ? types.otherwise : found->second;
  };
  const DType first = type_of(parameter.parts().front());
  const bool is_narrow = (first == DType::BF16 || first == DType::F16) &&
                         std::ranges::all_of(parameter.parts(), [&](const auto& part) {
                           return type_of(part) == first;
                         });
  return is_narrow ? std::optional(first) : std::nullopt;
}

/// The weights of linear layers for which `wants(whether the model packs it)`, and which `source`
/// has under their name and `suffix`.
std::vector<weights::Nf4Matrix> matrices_in(const weights::Source& source,
                                            const std::string& prefix, const std::string& suffix,
                                            nn::Model& model, bool (*wants)(bool is_packed)) {
  std::vector<weights::Nf4Matrix> matrices;
  for (const nn::Linear* linear : linears_of(model)) {
    if (linear->is_tied() || !wants(linear->weight().packing().has_value())) continue;
    for (const nn::NamedTensor& part : linear->weight().parts()) {
      weights::Nf4Matrix matrix = matrix_of(*linear, part, prefix);
      if (source.shape_of(matrix.name + suffix)) matrices.push_back(std::move(matrix));
    }
  }
  return matrices;
}

}  // namespace

void store_frozen(nn::Model& model, Base base, const SourceTypes& types) {
  if (base == Base::Nf4) quantize_layers(model);
  const std::optional<nn::TokenTables> tables = nn::TokenTables::of(model);
  for (nn::Parameter* parameter : model.parameters()) {
    if (parameter->weight.trainable || parameter->packing() || parameter->shape().size() < 2)
      continue;
    if (const std::optional<DType> dtype = frozen_dtype(*parameter, base, types))
      parameter->store_as(*dtype);
    parameter->is_read_as_stored =
        parameter->is_matmul_operand || (tables && parameter == tables->embedding_parameter);
  }
}

std::shared_ptr<weights::Source> with_plain_weights(std::shared_ptr<weights::Source> source,
                                                    const std::string& prefix, nn::Model& model) {
  const auto packed =
      matrices_in(*source, prefix, weights::kNf4Suffix, model, [](bool) { return true; });
  return packed.empty() ? source : weights::dequantized(std::move(source), packed);
}

std::shared_ptr<weights::Source> in_stored_form(std::shared_ptr<weights::Source> source,
                                                const std::string& prefix, nn::Model& model) {
  const auto to_unpack = matrices_in(*source, prefix, weights::kNf4Suffix, model,
                                     [](bool is_packed) { return !is_packed; });
  const auto to_pack =
      matrices_in(*source, prefix, "", model, [](bool is_packed) { return is_packed; });
  if (!to_unpack.empty()) source = weights::dequantized(std::move(source), to_unpack);
  if (!to_pack.empty()) source = weights::quantized(std::move(source), to_pack);
  return source;
}

bool needs_source_types(const Options& options) {
  return options.lora.enabled() &&
         (options.lora.base == Base::Auto || options.lora.base == Base::Nf4);
}

SourceTypes types_in(const weights::Source& source, const std::string& prefix) {
  SourceTypes types;
  for (const std::string& name : source.names()) {
    if (name.starts_with(prefix)) types.by_name[name.substr(prefix.size())] = source.dtype_of(name);
  }
  return types;
}

}  // namespace trainer::transforms
