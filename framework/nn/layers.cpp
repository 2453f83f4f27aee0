#include "framework/nn/layers.h"

#include "framework/ops/tensor_parallel.h"

namespace trainer::nn {

Linear::Linear(const Spec& spec)
    : name_(spec.name),
      weight_(spec.tied),
      tied_(spec.tied != nullptr),
      sections_(spec.sections),
      experts_(spec.experts),
      is_router_(spec.is_router) {
  std::vector<NamedTensor> weights;
  std::vector<NamedTensor> biases;
  std::vector<Output> outputs = spec.fused;
  if (outputs.empty()) outputs.push_back({name_, spec.out_features});
  for (const auto& [name, features] : outputs) {
    layer_names_.push_back(name);
    weights.push_back(
        {name + ".weight",
         spec.input_major ? Shape{spec.in_features, features} : Shape{features, spec.in_features},
         spec.init, spec.optional});
    biases.push_back({name + ".bias", {features}, InitRule::constant(0), spec.optional});
  }
  if (!tied_) {
    weight_ = &add_parameter(std::move(weights));
    weight_->is_matmul_operand = true;
  }
  projection_.weight = &weight_->weight;
  projection_.input_major = spec.input_major;
  if (!spec.bias) return;
  bias_ = &add_parameter(std::move(biases));
  projection_.bias = &bias_->weight;
}

Variable Linear::operator()(ops::Context& context, Variable x) const {
  if (divided_ == Side::Outputs) x = ops::enter_tensor_parallel(context, std::move(x));
  Variable y = ops::linear(context, x, projection_);
  if (adapter_) y = (*adapter_)(context, x, std::move(y));
  if (divided_ == Side::Inputs) return ops::leave_tensor_parallel(context, std::move(y));
  return y;
}

void Linear::make_column_parallel(const Slice& slice) {
  divided_ = Side::Outputs;
  const size_t axis = projection_.input_major ? 1 : 0;
  const int64_t outputs = weight_->parts().front().shape[axis];
  projection_.first_output = slice.first_of(outputs);
  projection_.all_outputs = outputs;
  projection_.max_outputs = ceil_div(outputs, slice.parts);
  weight_->split(axis, slice, sections_);
  if (bias_) bias_->split(0, slice, sections_);
  if (adapter_) adapter_->make_column_parallel(slice, sections_);
}

void Linear::make_row_parallel(const Slice& slice) {
  divided_ = Side::Inputs;
  weight_->split(projection_.input_major ? 0 : 1, slice);
  if (bias_) bias_->tensor_sharding = Parameter::TensorSharding::Partial;
  if (slice.index > 0) projection_.bias = nullptr;  // the sum has it once
  if (adapter_) adapter_->make_row_parallel(slice);
}

Parameter Linear::weight_of_rank(const Slice& slice, std::vector<NamedTensor> parts) const {
  Parameter weight(std::move(parts), Parameter::Precision::Activations);
  if (divided_ == Side::Outputs) weight.split(output_axis(), slice, sections_);
  if (divided_ == Side::Inputs) weight.split(1 - output_axis(), slice);
  return weight;
}

void Linear::set_matmul(std::unique_ptr<ops::LinearMatmul> matmul) {
  matmul_ = std::move(matmul);
  projection_.matmul = matmul_.get();
  weight_->is_read_as_stored = false;  // only the plain matmul is known to widen it
}

void Linear::add_adapter(const Adapter::Spec& spec) {
  std::vector<Output> outputs;
  outputs.reserve(layer_names_.size());
  for (size_t i = 0; i < layer_names_.size(); ++i)
    outputs.push_back(
        {layer_names_[i], weight_->parts()[i].shape[projection_.input_major ? 1 : 0]});
  adapter_ = &add<Adapter>(spec, projection_.in_features(), std::move(outputs),
                           std::max<int64_t>(experts_, 1));
}

Norm::Norm(const Spec& spec) : layer_{spec.kind, static_cast<float>(spec.eps), nullptr} {
  const auto vector = [&](const char* suffix, float value) {
    return &add_parameter({{spec.name + suffix, {spec.width}, InitRule::constant(value)}},
                          Parameter::Precision::Full)
                .weight;
  };
  layer_.weight_offset = spec.zero_centered ? 1 : 0;
  layer_.weight = vector(".weight", 1 - layer_.weight_offset);
  if (spec.bias) layer_.bias = vector(".bias", 0);
}

void Rotary::make_buffers(Device& device, int64_t seq_len) {
  tables_ = ops::rope_tables(device, frequencies_, seq_len);
}

}  // namespace trainer::nn
