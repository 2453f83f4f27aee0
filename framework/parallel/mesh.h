#pragma once

#include "framework/comm/world.h"
#include "framework/parallel/layout.h"
#include "framework/tensor/device.h"

namespace trainer::comm {
class CollectiveWatch;
}  // namespace trainer::comm

namespace trainer::parallel {

/// The device's collectives along each axis of a layout. On a GPU they are watched for errors and
/// hangs, and have taken their buffers by the time that the mesh is made. The groups that pass
/// activations use the compute stream, so that they do not wait for FSDP's prefetches.
class Mesh {
 public:
  /// Collective. On a meta device the layout may be of any size: the other ranks are imagined.
  Mesh(Device& device, const comm::World& world, const Layout& layout);
  Mesh(const Mesh&) = delete;
  Mesh& operator=(const Mesh&) = delete;
  /// Collective too.
  ~Mesh();

  const Layout& layout() const { return layout_; }
  kernels::Collective& everyone() const { return *everyone_; }
  /// The ranks that divide each layer.
  kernels::Collective& tensor() const { return *tensor_; }
  /// The ranks that hold one replica of a slice between them.
  kernels::Collective& shards() const { return *shards_; }
  /// The ranks that hold the same shard.
  kernels::Collective& replicas() const { return *replicas_; }
  /// The same two for experts' parameters, among the ranks that have the same experts.
  kernels::Collective& expert_shards() const { return *expert_shards_; }
  kernels::Collective& expert_replicas() const { return *expert_replicas_; }
  /// The ranks that divide each layer's experts.
  kernels::Collective& experts() const { return *experts_; }
  /// The ranks that divide each micro-batch's tokens.
  kernels::Collective& context() const { return *context_; }
  /// The ranks through which this one's samples pass, in order.
  kernels::Collective& stages() const { return *stages_; }
  /// The first and last of those, which share tied weights. A rank between them is alone.
  kernels::Collective& ends() const { return *ends_; }

 private:
  Layout layout_;
  std::unique_ptr<comm::CollectiveWatch>
      watch_;  // outlives the groups, which finish their work first
  std::shared_ptr<kernels::Collective> everyone_, tensor_, shards_, replicas_, stages_, ends_;
  std::shared_ptr<kernels::Collective> expert_shards_, expert_replicas_, experts_, context_;
};

}  // namespace trainer::parallel
