#pragma once

#include "framework/parallel/world.h"
#include "framework/tensor/device.h"

namespace trainer::parallel {

/// A rank's place in a grid of replicas x shards. Neighbouring ranks share a replica.
struct Layout {
  int rank = 0;
  int ranks = 1;
  int shards = 1;

  int shard() const { return rank % shards; }
  int replica() const { return rank / shards; }
  int replicas() const { return ranks / shards; }
};

/// The device's collectives along each axis of a layout.
class Mesh {
 public:
  /// On a meta device the layout may be of any size: the other ranks are imagined.
  Mesh(Device& device, const World& world, const Layout& layout);

  const Layout& layout() const { return layout_; }
  kernels::Collective& everyone() const { return *everyone_; }
  /// The ranks that hold one replica between them.
  kernels::Collective& shards() const { return *shards_; }
  /// The ranks that hold the same shard.
  kernels::Collective& replicas() const { return *replicas_; }

 private:
  Layout layout_;
  std::shared_ptr<kernels::Collective> everyone_, shards_, replicas_;
};

}  // namespace trainer::parallel
