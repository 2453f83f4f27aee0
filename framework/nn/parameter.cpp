#include "framework/nn/parameter.h"

#include <algorithm>

namespace trainer::nn {

Parameter::Parameter(std::vector<NamedTensor> parts, Precision precision)
    : weight{.shape = parts.at(0).shape}, parts_(std::move(parts)), precision_(precision) {
  for (const NamedTensor& part : parts_) shard.rows += part.shape.at(0);
  weight.shape[0] = shard.rows;
}

Shape Parameter::shard_shape() const { return with_rows(shape(), shard.rows); }

DType Parameter::wire_dtype(DType compute) const {
  if (wire_format) return wire_format->dtype();
  return precision_ == Precision::Full ? DType::F32 : compute;
}

const Tensor& Parameter::master(Device& device) {
  if (!master_) master_ = device.empty(DType::F32, shard_shape());
  return master_;
}

const Tensor& Parameter::grad(Device& device) {
  if (!grad_) grad_ = device.empty(DType::F32, shard_shape());
  return grad_;
}

void Parameter::publish(const std::string& prefix, const std::function<Tensor()>& storage,
                        std::vector<Piece>& pieces) const {
  int64_t start = 0;  // of the part, in the stack
  for (const NamedTensor& part : parts_) {
    const int64_t height = part.shape[0];
    const int64_t first = std::clamp<int64_t>(shard.first_row - start, 0, height);
    const int64_t rows =
        std::clamp<int64_t>(shard.first_row + shard.rows - start, 0, height) - first;
    const int64_t in_shard = std::clamp<int64_t>(start - shard.first_row, 0, shard.rows);
    pieces.push_back({.name = prefix + part.name,
                      .shape = part.shape,
                      .box = Box::whole(part.shape).rows(first, rows),
                      .storage = [=] { return storage().rows(in_shard, rows); },
                      .replicas = shard.replicas,
                      .replica = shard.replica});
    start += height;
  }
}

}  // namespace trainer::nn
