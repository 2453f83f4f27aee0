#pragma once

#include <numeric>

namespace trainer::parallel {

/// A rank's place in a grid of stages x replicas x shards x tensor-parallel ranks. The last axis
/// has neighbouring ranks, since it talks the most. The replicas and shards together are the FSDP
/// ranks, among which neighbours also form the context-parallel and the expert-parallel groups.
struct Layout {
  int rank = 0;
  int ranks = 1;
  int shards = 1;
  int tensor = 1;
  int stages = 1;
  int context = 1;
  int expert = 1;

  /// Those that run different tokens, and sum their gradients.
  int fsdp_ranks() const { return ranks / (tensor * stages); }
  /// Those that run different samples.
  int data_ranks() const { return fsdp_ranks() / context; }
  int replicas() const { return fsdp_ranks() / shards; }

  int tensor_rank() const { return rank % tensor; }
  int fsdp_rank() const { return rank / tensor % fsdp_ranks(); }
  int context_rank() const { return fsdp_rank() % context; }
  int data_rank() const { return fsdp_rank() / context; }
  int expert_rank() const { return fsdp_rank() % expert; }
  int shard() const { return fsdp_rank() % shards; }
  int replica() const { return fsdp_rank() / shards; }
  int stage() const { return rank / (ranks / stages); }
  bool is_first_stage() const { return stage() == 0; }
  bool is_last_stage() const { return stage() + 1 == stages; }

  /// The first rank of a stage, whose shards are its largest.
  Layout at_stage(int index) const {
    Layout first = *this;
    first.rank = index * (ranks / stages);
    return first;
  }
  /// The shards and replicas of experts' parameters, to which expert-parallel ranks are like more
  /// tensor-parallel ones.
  Layout of_experts() const {
    return {rank, ranks, shards / std::gcd(shards, expert), tensor * expert, stages};
  }
};

}  // namespace trainer::parallel
