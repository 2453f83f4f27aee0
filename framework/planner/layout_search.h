#pragma once

#include "framework/planner/fitting.h"

namespace trainer::planner {

struct LayoutSearch {
  /// The fastest first, no two with the same mesh. An exact trial has shown that each fits.
  std::vector<Candidate> best;
  /// If none fits: the settings that need the least device memory.
  std::optional<Candidate> leanest;
  int trials = 0;
};

/// Looks for the `wanted` fastest ways to run the job on its ranks within the budget. It varies the
/// mesh, the sharding strategy, the micro-batch, recomputation, offloading and checkpoint.async,
/// none of which changes a result by more than rounding.
///
/// It starts from a few usual layouts, and tries the neighbours of the fastest so far. If none of
/// those fits, it tries every mesh at its leanest.
LayoutSearch search_layouts(const Subject& job, const Budget& budget, size_t wanted);

}  // namespace trainer::planner
