#include "framework/parallel/fsdp_options.h"

namespace trainer::parallel {

void FsdpOptions::declare(config::Section section) {
  section.choice("sharding_strategy", sharding_strategy,
                 {"full_shard", "shard_grad_op", "no_shard", "hybrid_shard"},
                 "What ranks divide: everything; everything, but gathered weights stay until the "
                 "step ends; nothing; "
                 "or everything within groups of shard_size ranks");
  section.add("shard_size", shard_size, "Ranks in a hybrid_shard group; auto is those of one node")
      .automatic()
      .at_least(1);
  section.add("ram_efficient_loading", ram_efficient_loading,
              "Stream each rank only its shard; false reads the whole model into each rank's host "
              "memory first");
  section.add("sync_module_states", sync_module_states,
              "Take pretrained weights from rank 0; false has every rank read the files");
}

Layout FsdpOptions::layout(int rank, int ranks, int ranks_per_node) const {
  if (sharding_strategy == Strategy::NoShard) return {rank, ranks, 1};
  if (sharding_strategy != Strategy::HybridShard) return {rank, ranks, ranks};
  const int64_t shards = shard_size.value_or(ranks_per_node);
  if (ranks % shards != 0) {
    reject("fsdp.shard_size: {} ranks cannot form groups of {}; set it to a divisor of {}", ranks,
           shards, ranks);
  }
  return {rank, ranks, static_cast<int>(shards)};
}

}  // namespace trainer::parallel
