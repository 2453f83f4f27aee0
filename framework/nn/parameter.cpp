#include "framework/nn/parameter.h"

#include <algorithm>
#include <utility>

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

void Parameter::split(size_t axis, const Slice& slice, const Sections& sections) {
  const bool side_by_side = axis == 1 && sections.size() > 1;
  int64_t columns = 0;
  if (slice.parts > 1) tensor_sharding = TensorSharding::Shard;
  segments_.clear();
  shard.rows = 0;
  for (size_t part = 0; part < parts_.size(); ++part) {
    const int64_t total = parts_[part].shape.at(axis);
    int64_t first = columns = 0;
    for (const int64_t length : sections.empty() ? Sections{total} : sections) {
      Box box = Box::full(parts_[part].shape);
      box.offset[axis] = first + slice.first_of(length);
      first += length;
      box.extent[axis] = slice.count_of(length);
      if (std::cmp_not_equal(part * experts_.parts / parts_.size(), experts_.index))
        box.extent[0] = 0;
      segments_.push_back({part, box, shard.rows});
      if (side_by_side) {
        segments_.back().first_column = columns;
        columns += box.extent[1];
      }
      if (!side_by_side || first == total) shard.rows += box.extent[0];
    }
  }
  weight.shape = with_rows(segments_.front().box.extent, shard.rows);
  if (side_by_side) weight.shape[1] = columns;
  stored_shape_ = weight.shape;
  if (packing_) pack_segments(*packing_);
}

void Parameter::keep_experts(const Slice& slice) {
  experts_ = slice;
  split(0, {});
}

void Parameter::pack(Packing packing) {
  packing_ = std::move(packing);
  frozen_dtype_ = DType::I32;
  split(0, {});
}

/// A layer divides its inputs in one section, so all segments have the same packed columns.
void Parameter::pack_segments(const Packing& packing) {
  const size_t down = packing.transposed ? 1 : 0;
  shard.rows = 0;
  for (Segment& segment : segments_) {
    const Box box = segment.box;
    const int64_t first_column = box.offset[1 - down];
    const int64_t first = first_column / packing.group;
    const int64_t end = ceil_div(first_column + box.extent[1 - down], packing.group);
    segment = {segment.part,
               {{box.offset[down], first * packing.words},
                {box.extent[down], (end - first) * packing.words}},
               shard.rows};
    shard.rows += box.extent[down];
    first_packed_column_ = first_column % packing.group;
  }
  stored_shape_ = with_rows(segments_.front().box.extent, shard.rows);
}

Shape Parameter::shard_shape() const { return with_rows(stored_shape_, shard.rows); }

int64_t Parameter::own_count() const {
  return shard.rows == 0 ? 0 : count_of(shape()) / stored_shape_[0] * shard.rows;
}

DType Parameter::gathered_dtype(DType compute) const {
  if (quantizer) return quantizer->dtype();
  if (packing_) return DType::I32;
  if (precision_ == Precision::Full) return DType::F32;
  const DType stored = storage_policy_.dtype;
  return is_read_as_stored && size_of(stored) <= size_of(compute) ? stored : compute;
}

void Parameter::set_storage_policy(const StoragePolicy& storage_policy) {
  const DType dtype = frozen_dtype_.value_or(storage_policy.dtype);
  storage_policy_ = {precision_ == Precision::Full ? DType::F32 : dtype, storage_policy.on_host,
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
  if (!storage_policy_.on_host) return widened(master(device), device);
  Tensor copy = device.empty(storage_policy_.dtype, shard_shape(), Use::Staging);
  device.copy(copy, master(device));
  return widened(copy, device);
}

Tensor Parameter::widened(const Tensor& master, Device& device) {
  if (master.dtype() != DType::F16) return master;
  Tensor wide = device.empty(DType::F32, master.shape(), Use::Staging);
  device.launch(kernels::Convert{master.matrix(), wide.matrix()});
  return wide;
}

const Tensor& Parameter::grad(Device& device) {
  if (!grad_) grad_ = device.empty(storage_policy_.grad_dtype, shard_shape(), Use::Gradients);
  return grad_;
}

const Tensor& Parameter::quantized_storage(Device& device) {
  if (!quantized_)
    quantized_ =
        device.empty(quantizer->dtype(), with_rows(shape(), quantized_rows), Use::Gathered);
  return quantized_;
}

const Tensor& Parameter::quantized_shard(Device& device, bool training) {
  if (std::exchange(is_encoded_, true)) return quantized_;
  const int64_t rows = is_cast_by_update_ ? 0 : shard.rows;  // with none, it only gives the scale
  const Matrix out = quantized_storage(device).rows(0, rows).matrix();
  quantizer->encode(master_on_device(device).rows(0, rows).matrix(), out, weight, training);
  return quantized_;
}

void Parameter::release_quantized() {
  is_encoded_ = false;
  weight.inverse_scale = {};
  if (!keeps_quantized_) quantized_ = {};
}

void Parameter::keep_quantized(Device& device) {
  keeps_quantized_ = quantized_rows > 0 && quantizer->is_delayed();
  if (keeps_quantized_) quantized_storage(device);
}

kernels::WeightCast Parameter::cast_in_update() {
  const auto cast = keeps_quantized_ ? quantizer->next_cast(quantized_) : kernels::WeightCast{};
  is_cast_by_update_ = cast.out != nullptr;
  return cast;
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
    pieces.push_back(
        {.name = prefix + part.name + (packing_ ? packing_->suffix : ""),
         .shape = packing_ ? packing_->shape_of(part.shape) : part.shape,
         .dtype = storage_policy_.dtype,
         .box = segment.box,
         .storage = [=] { return storage().rows(first, rows); },
         .replicas = shard.replicas,
         .replica = shard.replica,
         .first_column = segment.first_column,
         .borrowed_columns = packing_ && first_packed_column_ > 0 ? packing_->words : 0,
         .frozen = !weight.trainable});
  }
}

}  // namespace trainer::nn
