#pragma once

// Judging settings by simulation: whether they fit, and how fast they are.

#include <functional>

#include "framework/planner/memory_limit.h"
#include "framework/planner/simulate.h"

namespace trainer::planner {

struct Trial {
  /// By how much the neediest rank is over the budget; negative if there is room.
  int64_t device_excess = std::numeric_limits<int64_t>::min();
  int64_t host_excess = std::numeric_limits<int64_t>::min();
  int64_t device_bytes = 0, host_bytes = 0;  ///< The most of any rank.
  double seconds = 0;                        ///< Of a step.
  std::vector<Simulation> stages;            ///< Of an exact trial in a plan.

  bool fits() const { return device_excess <= 0 && host_excess <= 0; }
  void add_memory(const Simulation& rank, const Budget& budget);
};

using Judge = std::function<Trial(const engine::Settings&, Depth)>;

/// The stage whose simulation serves for `stage`. A rough trial takes the second for all those
/// between the ends, as none of them has more layers or keeps more micro-batches.
int stand_in(const engine::Settings& settings, int stage, Depth depth);

/// Simulates the stages of `layout` in this process.
Trial try_stages(const Subject& job, const engine::Settings& settings,
                 const parallel::Layout& layout, const Budget& budget, Depth depth);

}  // namespace trainer::planner
