#include "framework/nn/parameter.h"

#include <algorithm>

namespace trainer::nn {

Parameter::Parameter(std::vector<NamedTensor> parts, Precision precision)
    : weight{.shape = parts.at(0).shape}, parts_(std::move(parts)), precision_(precision) {
  split(0, {});
}

int64_t Parameter::global_count() const {
  int64_t count = 0;
  for (const NamedTensor& part : parts_) count += count_of(part.shape);
  return count;
}

void Parameter::split(size_t axis, const Slice& slice, int sections) {
  const bool side_by_side = axis == 1 && sections > 1;
  if (slice.parts > 1) tensor_sharding = TensorSharding::Shard;
  segments_.clear();
  shard.rows = 0;
  for (size_t part = 0; part < parts_.size(); ++part) {
    const int64_t length = parts_[part].shape.at(axis) / sections;
    for (int section = 0; section < sections; ++section) {
      Box box = Box::full(parts_[part].shape);
      box.offset[axis] = section * length + slice.first_of(length);
      box.extent[axis] = slice.count_of(length);
      segments_.push_back({part, box, shard.rows});
      if (side_by_side) segments_.back().first_column = section * box.extent[1];
      if (!side_by_side || section + 1 == sections) shard.rows += box.extent[0];
    }
  }
  weight.shape = with_rows(segments_.front().box.extent, shard.rows);
  if (side_by_side) weight.shape[1] *= sections;
}

Shape Parameter::shard_shape() const { return with_rows(shape(), shard.rows); }

DType Parameter::gathered_dtype(DType compute) const {
  if (quantizer) return quantizer->dtype();
  return precision_ == Precision::Full ? DType::F32 : compute;
}

void Parameter::set_storage_policy(const StoragePolicy& storage_policy) {
  storage_policy_ = {precision_ == Precision::Full ? DType::F32 : storage_policy.dtype,
                     storage_policy.on_host,
                     is_matmul_operand ? storage_policy.grad_dtype : DType::F32};
  weight.grad_dtype = storage_policy_.grad_dtype;
}

Tensor Parameter::like_master(Device& device, Use use) const {
  return {storage_policy_.on_host ? device.host_pool() : device.device_pool(),
          storage_policy_.dtype, shard_shape(), use};
}

const Tensor& Parameter::master(Device& device) {
  if (!master_) master_ = like_master(device, Use::Weights);
  return master_;
}

Tensor Parameter::master_on_device(Device& device) {
  if (!storage_policy_.on_host) return master(device);
  Tensor copy = device.empty(storage_policy_.dtype, shard_shape(), Use::Staging);
  device.copy(copy, master(device));
  return copy;
}

const Tensor& Parameter::grad(Device& device) {
  if (!grad_) grad_ = device.empty(storage_policy_.grad_dtype, shard_shape(), Use::Gradients);
  return grad_;
}

std::vector<Parameter::Segment> Parameter::segments_in(int64_t first_row, int64_t rows) const {
  const int64_t start = shard.first_row + first_row;
  std::vector<Segment> cut = segments_;
  for (Segment& segment : cut) {
    const int64_t height = segment.box.extent[0];
    const int64_t first = std::clamp<int64_t>(start - segment.first_row, 0, height);
    const int64_t end = std::clamp<int64_t>(start + rows - segment.first_row, 0, height);
    segment.box = segment.box.rows(first, end - first);
    segment.first_row = std::clamp<int64_t>(segment.first_row - start, 0, rows);
  }
  return cut;
}

void Parameter::publish(const std::string& prefix, const std::function<Tensor()>& storage,
                        std::vector<Piece>& pieces) const {
  for (const Segment& segment : segments_in(0, shard.rows)) {
    const NamedTensor& part = parts_[segment.part];
    const int64_t first = segment.first_row;
    const int64_t rows = segment.box.extent[0];
    pieces.push_back({.name = prefix + part.name,
                      .shape = part.shape,
                      .dtype = storage_policy_.dtype,
                      .box = segment.box,
                      .storage = [=] { return storage().rows(first, rows); },
                      .replicas = shard.replicas,
                      .replica = shard.replica,
                      .first_column = segment.first_column});
  }
}

}  // namespace trainer::nn
