#pragma once

#include "framework/config/schema.h"

namespace trainer::parallel {

enum class Strategy : uint8_t { FullShard, ShardGradOp, NoShard, HybridShard };

struct FsdpOptions {
  Strategy sharding_strategy = Strategy::FullShard;
  std::optional<int64_t> shard_size;
  bool cpu_offload = false;
  bool ram_efficient_loading = true;
  bool sync_module_states = true;

  void declare(config::Section section);
  /// How many of the data-parallel ranks hold one replica between them.
  int shards(int data_ranks, int per_node) const;
};

}  // namespace trainer::parallel
