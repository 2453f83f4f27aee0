#include "framework/parallel/fsdp.h"

#include <algorithm>
#include <unordered_set>
#include <utility>

namespace trainer::parallel {
namespace {

/// The buffers of one collective call for each group, in an order that all ranks share.
class Buckets {
 public:
  void add(kernels::Collective& group, const kernels::Buffer& buffer) {
    auto bucket = std::ranges::find(buckets_, &group, &Bucket::first);
    if (bucket == buckets_.end()) bucket = buckets_.insert(bucket, {&group, {}});
    bucket->second.push_back(buffer);
  }

  /// Queues them after the kernels so far. Returns their end, or null if there are none.
  std::unique_ptr<kernels::Event> queue(
      Device& device, void (kernels::Collective::*call)(std::span<const kernels::Buffer>)) const {
    if (buckets_.empty()) return nullptr;
    device.order(Stream::Communication, Stream::Compute);
    for (const auto& [group, buffers] : buckets_) (group->*call)(buffers);
    return device.backend().record(Stream::Communication);
  }

 private:
  using Bucket = std::pair<kernels::Collective*, std::vector<kernels::Buffer>>;
  std::vector<Bucket> buckets_;
};

}  // namespace

nn::Shard shard_of(int64_t rows, const Layout& layout) {
  const int64_t share = ceil_div(rows, layout.shards);
  const int64_t first = std::min(rows, share * layout.shard());
  return {first, std::min(share, rows - first), layout.replicas(), layout.replica()};
}

Fsdp::Fsdp(nn::Model& model, Device& device, const Mesh& mesh, const Plan& plan)
    : plan_(plan),
      device_(device),
      mesh_(mesh),
      release_after_use_((mesh.layout().shards > 1 || plan.storage_policy.on_host) &&
                         plan.strategy != Strategy::ShardGradOp) {
  std::vector<nn::Parameter*> root = model.parameters();
  for (nn::Parameter* parameter : root) {
    parameter->shard = {};
    parameter->set_storage_policy(plan.storage_policy);
  }
  std::unordered_set<nn::Parameter*> in_units;
  for (nn::Unit* unit : model.units()) {
    for (nn::Parameter* parameter : unit->parameters()) in_units.insert(parameter);
  }
  std::erase_if(root, [&](nn::Parameter* parameter) { return in_units.contains(parameter); });
  if (mesh.layout().is_first_stage() || mesh.layout().is_last_stage())
    root_ = adopt(root, &mesh.ends());

  const auto trains = [](const std::vector<nn::Parameter*>& parameters) {
    return std::ranges::any_of(parameters, [](auto* one) { return one->weight.trainable; });
  };
  // The first unit uses the root's parameters, and the last makes gradients with its loss.
  const std::vector<nn::Unit*>& all = model.units();
  const auto lowest = std::find_if(all.begin(), all.end() - 1, [&](nn::Unit* unit) {
    return trains(root) || trains(unit->parameters());
  });
  for (const std::span<nn::Unit* const> units : plan.chunks) {
    Chunk& chunk =
        chunks_.emplace_back(Chunk{units, {}, lowest - std::ranges::find(all, units.front())});
    for (nn::Unit* unit : units) chunk.groups.push_back(adopt(unit->parameters(), nullptr));
  }
}

/// `sharers` are the stages that hold these parameters, if there are several.
Fsdp::Group Fsdp::adopt(std::vector<nn::Parameter*> parameters, kernels::Collective* sharers) {
  Group group{std::move(parameters)};
  for (nn::Parameter* parameter : group.parameters) {
    const int64_t rows = parameter->stored_shape()[0];
    nn::Shard& shard = parameter->shard = shard_of(rows, layout_for(*parameter, mesh_.layout()));
    parameter->weight.padded_rows = round_up(rows, shards_of(*parameter).size());
    // Elsewhere the all-gathered weight stays for the step, or device memory is too dear.
    if (parameter->quantizer && !plan_.storage_policy.on_host &&
        (release_after_use_ || !is_sharded(*parameter))) {
      parameter->quantized_rows = ceil_div(rows, shards_of(*parameter).size());
    }
    const bool split = parameter->tensor_sharding == nn::Parameter::TensorSharding::Shard;
    for (const kernels::Collective* copies : {split ? nullptr : &mesh_.tensor(), sharers}) {
      if (!copies) continue;
      shard.replica = shard.replica * copies->size() + copies->rank();
      shard.replicas *= copies->size();
    }
    if (parameter->weight.trainable) group.trainable.push_back(parameter);
  }
  trainable_.insert(trainable_.end(), group.trainable.begin(), group.trainable.end());
  return group;
}

void Fsdp::begin_step() {
  for (Chunk& chunk : chunks_) chunk.has_gradients = false;
  for (nn::Parameter* parameter : trainable_) {
    const Tensor& grad = parameter->grad(device_);
    if (!is_sharded(*parameter)) parameter->weight.grad = grad;
    parameter->weight.grad_written = false;
  }
}

void Fsdp::backward(Tape& tape, bool last_of_step, size_t chunk) {
  const Device::Charge charge(device_, Use::Activations);
  first_micro_batch_ = !std::exchange(chunks_[chunk].has_gradients, true);
  last_micro_batch_ = last_of_step;
  device_.device_pool().set_in_backward(true);
  tape.backward();
  if (begins_model(chunk) || ends_model(chunk)) reduce_scatter(root_);
  finish_reduction();
  device_.device_pool().set_in_backward(false);
}

void Fsdp::end_step() {
  if (mesh_.replicas().size() > 1) device_.order(Stream::Compute, Stream::Communication);
  std::vector<nn::Parameter*> copied;
  for (nn::Parameter* parameter : trainable_) {
    if (parameter->tensor_sharding == nn::Parameter::TensorSharding::Shard) continue;
    copied.push_back(parameter);
    // Every tensor-parallel rank has this full gradient. Taking one's keeps the copies equal to
    // the bit.
    if (parameter->tensor_sharding == nn::Parameter::TensorSharding::Replicate &&
        !plan_.sequence_parallel && mesh_.tensor().rank() > 0) {
      device_.zero(parameter->grad(device_));
    }
  }
  const auto sum_now = [this](kernels::Collective& group,
                              const std::vector<nn::Parameter*>& parameters) {
    if (group.size() > 1) device_.communicate(group, [&] { all_reduce_over(group, parameters); });
  };
  sum_now(mesh_.tensor(), copied);
  sum_now(mesh_.ends(), root_.trainable);
}

void Fsdp::release_weights() {
  const auto forget = [this](Group& group) {
    release(group);
    if (group.fetch_done) take_masters(group);
    for (nn::Parameter* parameter : group.parameters) parameter->release_quantized();
  };
  forget(root_);
  for (Chunk& chunk : chunks_) std::ranges::for_each(chunk.groups, forget);
}

// The backward pass is steered by tape nodes at the units' edges, which run whether or not any
// gradient crosses them, so all ranks always make the same calls.
Variable Fsdp::forward(ops::Context& context, const nn::Batch& batch, Variable x, size_t chunk) {
  Chunk& own = chunks_[chunk];
  const Device::Charge charge(device_, Use::Activations);
  const bool turns_back = context.training() && ends_model(chunk);
  all_gather(root_, context);
  all_gather(own.groups.front(), context);
  await(root_);
  for (size_t unit = 0; unit < own.groups.size(); ++unit) {
    const bool last = unit + 1 == own.groups.size();
    if (!last) all_gather(own.groups[unit + 1], context);
    if (unit + 2 < own.groups.size()) fetch(own.groups[unit + 2]);
    await(own.groups[unit]);
    if (context.training()) {
      context.tape->paused = std::cmp_less(unit, own.frozen_units);
      context.tape->record([this, &own, unit] {
        if (release_after_use_) release(own.groups[unit]);
        reduce_scatter(own.groups[unit]);
      });
    }
    x = (*own.units[unit])(context, batch, x);
    if (context.training())
      context.tape->record([this, &own, unit, &context] { before_backward(own, unit, context); });
    if (release_after_use_ && !(last && turns_back)) release(own.groups[unit]);
  }
  if (std::ssize(own.groups) <= own.frozen_units) x.grad = nullptr;
  return x;
}

void Fsdp::before_backward(Chunk& chunk, size_t unit, const ops::Context& context) {
  if (chunk.units[unit]->backward_reads_weights()) {
    all_gather(chunk.groups[unit], context);
  } else {
    finish_reduction();  // a lookup has no work to hide it behind, and its own gradient is large
  }
  const auto will_read = [&](size_t below) {
    return unit >= below && std::cmp_greater_equal(unit - below, chunk.frozen_units) &&
           chunk.units[unit - below]->backward_reads_weights();
  };
  if (will_read(1)) all_gather(chunk.groups[unit - 1], context);
  if (will_read(2)) fetch(chunk.groups[unit - 2]);
  await(chunk.groups[unit]);
}

void Fsdp::fetch(Group& group) {
  if (!plan_.storage_policy.on_host || group.gathered || group.fetch_done) return;
  for (const nn::Parameter* parameter : group.parameters) {
    group.fetched.push_back(
        device_.empty(parameter->storage_policy().dtype, parameter->shard_shape(), Use::Gathered));
  }
  device_.order(Stream::Transfer, Stream::Compute);  // kernels may still be using that memory
  for (size_t i = 0; i < group.fetched.size(); ++i)
    device_.copy(group.fetched[i], group.parameters[i]->master(device_), Stream::Transfer);
  group.fetch_done = device_.backend().record(Stream::Transfer);
}

/// On the device, for the compute stream to read.
std::vector<Tensor> Fsdp::take_masters(Group& group) {
  fetch(group);
  if (const auto done = std::move(group.fetch_done)) {
    device_.backend().wait(Stream::Compute, *done);
    return std::exchange(group.fetched, {});
  }
  std::vector<Tensor> masters;
  masters.reserve(group.parameters.size());
  for (nn::Parameter* parameter : group.parameters) masters.push_back(parameter->master(device_));
  return masters;
}

void Fsdp::all_gather(Group& group, const ops::Context& context) {
  if (group.gathered) return;
  const Device::Charge charge(device_, Use::Gathered);
  std::vector<Tensor> masters = take_masters(group);
  group.gathered = true;
  Buckets buckets;
  for (size_t i = 0; i < masters.size(); ++i) {
    nn::Parameter* parameter = group.parameters[i];
    Weight& weight = parameter->weight;
    const Tensor master = std::move(masters[i]);
    const DType dtype = parameter->gathered_dtype(context.dtype);
    if (!is_sharded(*parameter) && dtype == master.dtype()) {
      weight.value = master;
      continue;
    }
    if (!is_sharded(*parameter) && parameter->quantized_rows > 0) {
      weight.value = parameter->quantized_shard(device_, context.training());
      continue;
    }
    const Shape& shape = parameter->stored_shape();
    const Tensor full = device_.empty(dtype, with_rows(shape, weight.padded_rows));
    const Matrix own = full.rows(parameter->shard.first_row, parameter->shard.rows).matrix();
    weight.value = full.rows(0, shape[0]);
    kernels::Buffer buffer = buffer_of(full);
    if (!parameter->quantizer) {
      device_.launch(kernels::Convert{master.matrix(), own});
    } else if (parameter->quantized_rows > 0) {
      buffer.own_slice = parameter->quantized_shard(device_, context.training()).data();
    } else {
      parameter->quantizer->encode(nn::Parameter::widened(master, device_).matrix(), own, weight,
                                   context.training());
    }
    if (is_sharded(*parameter)) buckets.add(shards_of(*parameter), buffer);
  }
  group.arrival = buckets.queue(device_, &kernels::Collective::all_gather);
}

void Fsdp::await(Group& group) {
  if (const auto arrival = std::move(group.arrival))
    device_.backend().wait(Stream::Compute, *arrival);
}

void Fsdp::release(Group& group) {
  group.gathered = false;
  for (nn::Parameter* parameter : group.parameters) {
    Weight& weight = parameter->weight;
    weight.value = weight.transposed = {};
  }
}

void Fsdp::reduce_scatter(Group& group) {
  for (nn::Parameter* parameter : group.trainable)
    parameter->weight.zero_grad_if_unwritten(device_);
  finish_reduction();
  Buckets buckets;
  std::vector<nn::Parameter*> unsharded;
  for (nn::Parameter* parameter : group.trainable) {
    if (!is_sharded(*parameter)) {
      unsharded.push_back(parameter);
      continue;
    }
    buckets.add(shards_of(*parameter), buffer_of(parameter->weight.grad));
    in_flight_.gradients.emplace_back(parameter, std::exchange(parameter->weight.grad, {}));
    parameter->weight.grad_written = false;
  }
  in_flight_.done = buckets.queue(device_, &kernels::Collective::reduce_scatter);
  all_reduce_replicas(unsharded);
}

void Fsdp::finish_reduction() {
  const Reduction reduction = std::exchange(in_flight_, {});
  if (!reduction.done) return;
  device_.backend().wait(Stream::Compute, *reduction.done);
  std::vector<nn::Parameter*> parameters;
  for (const auto& [parameter, full] : reduction.gradients) {
    const Tensor own = full.rows(parameter->shard.first_row, parameter->shard.rows);
    device_.launch(
        kernels::Convert{own.matrix(), parameter->grad(device_).matrix(), !first_micro_batch_});
    parameters.push_back(parameter);
  }
  all_reduce_replicas(parameters);
}

void Fsdp::all_reduce_replicas(const std::vector<nn::Parameter*>& parameters) {
  if (!last_micro_batch_ || mesh_.replicas().size() == 1) return;
  device_.order(Stream::Communication, Stream::Compute);
  std::vector<nn::Parameter*> dense, experts;
  for (nn::Parameter* parameter : parameters)
    (parameter->is_expert_parallel() ? experts : dense).push_back(parameter);
  all_reduce_over(mesh_.replicas(), dense);
  all_reduce_over(mesh_.expert_replicas(), experts);
}

void Fsdp::all_reduce_over(kernels::Collective& group,
                           const std::vector<nn::Parameter*>& parameters) {
  if (group.size() == 1 || parameters.empty()) return;
  std::vector<kernels::Buffer> buffers;
  for (nn::Parameter* parameter : parameters) {
    if (parameter->shard.rows > 0) buffers.push_back(buffer_of(parameter->grad(device_)));
  }
  group.all_reduce(buffers, kernels::Reduction::Sum);
}

}  // namespace trainer::parallel
