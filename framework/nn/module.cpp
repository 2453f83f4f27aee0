#include "framework/nn/module.h"

namespace trainer::nn {

void Module::walk(const std::function<void(Module&)>& visit) {
  visit(*this);
  for (const auto& child : children_) child->walk(visit);
}

std::vector<Parameter*> Module::parameters() {
  std::vector<Parameter*> all;
  walk([&](Module& module) {
    for (const auto& parameter : module.parameters_) all.push_back(parameter.get());
  });
  return all;
}

Parameter& Module::add_parameter(std::vector<NamedTensor> parts, Parameter::Precision precision) {
  return *parameters_.emplace_back(std::make_unique<Parameter>(std::move(parts), precision));
}

}  // namespace trainer::nn
