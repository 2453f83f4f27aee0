#include "framework/nn/adapter.h"

#include <algorithm>
#include <cmath>

namespace trainer::nn {

Adapter::Adapter(const Spec& spec, int64_t in_features, std::vector<Output> outputs,
                 int64_t experts)
    : spec_(spec), outputs_(std::move(outputs)) {
  // The variance of PEFT's uniform draw. `up` is zero, so the layer starts out unchanged.
  const InitRule init = InitRule::normal(1 / std::sqrt(3 * in_features));
  std::vector<NamedTensor> downs;
  std::vector<NamedTensor> ups;
  for (const Output& output : outputs_) {
    if (!adapts(output)) continue;
    downs.push_back({output.name + kDown, {spec.rank, in_features}, init, true});
    ups.push_back({output.name + kUp, {output.features, spec.rank}, InitRule::constant(0), true});
  }
  outputs_.resize(outputs_.size() / experts);
  down_ = &add_parameter(std::move(downs));
  up_ = &add_parameter(std::move(ups));
  layer_ = {.down = &down_->weight, .up = &up_->weight, .scale = static_cast<float>(spec.scale)};
  place_runs({}, {});
}

bool Adapter::adapts(const Output& output) const {
  return std::find(spec_.layers.begin(), spec_.layers.end(), output.name) != spec_.layers.end();
}

void Adapter::place_runs(const Slice& slice, const Sections& sections) {
  layer_.runs.clear();
  int64_t first = 0;
  for (const Output& output : outputs_) {
    int64_t count = sections.empty() ? slice.count_of(output.features) : 0;
    for (const int64_t length : sections) count += slice.count_of(length);
    if (adapts(output)) layer_.runs.push_back({first, count});
    first += count;
  }
}

Variable Adapter::operator()(ops::Context& context, const Variable& x, Variable y) const {
  Dropout mask = context.dropout(down_->parts().front().name, spec_.dropout);
  // Within a divided layer, every tensor-parallel rank has all rows.
  if (down_->tensor_sharding != Parameter::TensorSharding::Replicate)
    mask.first_row = static_cast<uint32_t>(context.packing.first_row);
  return ops::add_low_rank(context, x, std::move(y), layer_, mask);
}

void Adapter::make_column_parallel(const Slice& slice, const Sections& sections) {
  down_->tensor_sharding = Parameter::TensorSharding::Partial;
  up_->split(0, slice, sections);
  place_runs(slice, sections);
}

void Adapter::make_row_parallel(const Slice& slice) {
  layer_.first_input = slice.first_of(down_->parts().front().shape[1]);
  down_->split(1, slice);
  up_->tensor_sharding = Parameter::TensorSharding::Partial;
}

}  // namespace trainer::nn
