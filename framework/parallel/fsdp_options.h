#pragma once

#include "framework/config/schema.h"
#include "framework/parallel/mesh.h"

namespace trainer::parallel {

enum class Strategy : uint8_t { FullShard, ShardGradOp, NoShard, HybridShard };

struct FsdpOptions {
  Strategy sharding_strategy = Strategy::FullShard;
  std::optional<int64_t> shard_size;
  bool ram_efficient_loading = true;
  bool sync_module_states = true;

  void declare(config::Section section);
  Layout layout(int rank, int ranks, int ranks_per_node) const;
};

}  // namespace trainer::parallel
