#pragma once

#include "framework/planner/simulate.h"

namespace trainer::planner {

/// The cheapest change that brings a job within a memory limit.
struct Fit {
  bool found = false;
  std::vector<std::string> overrides;    ///< If none fits, those that need the least.
  int64_t reserved_bytes = 0;            ///< Of a rank under them: the peak one, if they fit.
  int trials = 0;                        ///< How many settings were simulated.
  std::vector<std::string> other_means;  ///< That the search leaves to the user.

  /// What to tell the user, ending in a line of overrides if any fit.
  std::string advice() const;
};

/// For a job that is over the limit as it stands. From the dearest down, the means are offloading
/// (on a GPU), full recomputation, full sharding, selective recomputation and a smaller
/// micro-batch; each is used only if all the cheaper ones together are not enough.
Fit search_settings(const Subject& job, int64_t limit_bytes);

}  // namespace trainer::planner
