#pragma once

#include "framework/parallel/fsdp_options.h"
#include "framework/parallel/layout.h"

namespace trainer::parallel {

struct Options {
  int64_t tensor = 1;
  int64_t pipeline = 1;
  int64_t interleave = 1;
  int64_t context = 1;
  int64_t expert = 1;
  bool sequence = false;
  std::vector<int64_t> stage_layers;

  void declare(config::Section section);
  /// Of each stage. A single one has no use for several, so a pipelined run's config serves it too.
  int64_t chunks() const { return pipeline > 1 ? interleave : 1; }
  bool fits(int ranks) const {
    return ranks % (tensor * pipeline * std::lcm(context, expert)) == 0;
  }
  /// The ranks must fit.
  Layout layout(const FsdpOptions& fsdp, int rank, int ranks, int ranks_per_node) const;
};

}  // namespace trainer::parallel
