#pragma once

// The tables that mode=plan prints. Each ends in an empty line.

#include "framework/planner/fitting.h"

namespace trainer::modes {

std::string stage_table(const std::vector<planner::Simulation>& stages);
/// A line for each run of shards that own equally many parameters.
std::string shard_table(const planner::Simulation& rank);
/// A column for each pool of each phase that has any tensor.
std::string peak_table(const planner::Simulation& rank);
/// A line for each layout that a search has found.
std::string layout_table(const planner::Subject& job,
                         const std::vector<planner::Candidate>& layouts);

/// In the unit that suits it, as in "412 ms" and "3.5 days".
std::string duration_text(double seconds);

}  // namespace trainer::modes
