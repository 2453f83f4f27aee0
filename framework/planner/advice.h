#pragma once

#include "framework/planner/layout_search.h"

namespace trainer::planner {

/// How to bring a job within its budget.
struct Advice {
  std::optional<std::vector<std::string>> overrides;  ///< Absent if nothing fits.
  int trials = 0;                                     ///< How many settings were simulated.
  std::string text;  ///< For the user. It ends in a line of the overrides, if there are any.
};

/// For a job that is over its budget as it stands. It keeps the layout if another micro-batch or
/// more recomputation is enough, and otherwise searches for the fastest one that fits.
Advice advise(const Subject& job, const Budget& budget);

/// What a search that found nothing leaves the user to do.
std::string explain_failure(const Subject& job, const LayoutSearch& search);

int64_t ranks_on_node(const Subject& job);

}  // namespace trainer::planner
