#include "framework/nn/layers.h"

#include "framework/ops/attention.h"

namespace trainer::nn {

Linear::Linear(const Spec& spec)
    : name_(spec.name), weight_(spec.tied), tied_(spec.tied != nullptr) {
  std::vector<NamedTensor> weights;
  std::vector<NamedTensor> biases;
  for (const auto& [name, features] :
       spec.fused.empty() ? std::vector<Output>{{name_, spec.out_features}} : spec.fused) {
    layer_names_.push_back(name);
    weights.push_back(
        {name + ".weight",
         spec.input_major ? Shape{spec.in_features, features} : Shape{features, spec.in_features},
         spec.init});
    biases.push_back({name + ".bias", {features}, InitRule::constant(0)});
  }
  if (!tied_) weight_ = &add_parameter(std::move(weights));
  projection_.weight = &weight_->weight;
  projection_.input_major = spec.input_major;
  if (spec.bias) projection_.bias = &add_parameter(std::move(biases)).weight;
}

void Linear::set_product(std::unique_ptr<ops::Product> product) {
  product_ = std::move(product);
  projection_.product = product_.get();
}

Norm::Norm(const Spec& spec) : layer_{spec.kind, static_cast<float>(spec.eps), nullptr} {
  const auto vector = [&](const char* suffix, float value) {
    return &add_parameter({{spec.name + suffix, {spec.width}, InitRule::constant(value)}},
                          Parameter::Precision::Full)
                .weight;
  };
  layer_.weight = vector(".weight", 1);
  if (spec.bias) layer_.bias = vector(".bias", 0);
}

void Rotary::make_buffers(Device& device, int64_t seq_len) {
  table_ = ops::rope_table(device, frequencies_, seq_len);
}

}  // namespace trainer::nn
