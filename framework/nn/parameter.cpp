#include "framework/nn/parameter.h"

#include <algorithm>

namespace trainer::nn {

Parameter::Parameter(std::vector<NamedTensor> parts, Precision precision)
    : weight{.shape = parts.at(0).shape}, parts_(std::move(parts)), precision_(precision) {
  split(0, {});
}

int64_t Parameter::whole_count() const {
  int64_t count = 0;
  for (const NamedTensor& part : parts_) count += count_of(part.shape);
  return count;
}

void Parameter::split(size_t axis, const Slice& slice, int sections) {
  const bool side_by_side = axis == 1 && sections > 1;
  if (slice.parts > 1) spread = Spread::Split;
  segments_.clear();
  shard.rows = 0;
  for (size_t part = 0; part < parts_.size(); ++part) {
    const int64_t length = parts_[part].shape.at(axis) / sections;
    for (int section = 0; section < sections; ++section) {
      Box box = Box::whole(parts_[part].shape);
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
  for (const Segment& segment : segments_) {
    const NamedTensor& part = parts_[segment.part];
    const int64_t start = segment.first_row;
    const int64_t height = segment.box.extent[0];
    const int64_t first = std::clamp<int64_t>(shard.first_row - start, 0, height);
    const int64_t rows =
        std::clamp<int64_t>(shard.first_row + shard.rows - start, 0, height) - first;
    const int64_t in_shard = std::clamp<int64_t>(start - shard.first_row, 0, shard.rows);
    pieces.push_back({.name = prefix + part.name,
                      .shape = part.shape,
                      .box = segment.box.rows(first, rows),
                      .storage = [=] { return storage().rows(in_shard, rows); },
                      .replicas = shard.replicas,
                      .replica = shard.replica,
                      .first_column = segment.first_column});
  }
}

}  // namespace trainer::nn
