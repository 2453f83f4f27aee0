#pragma once

// What train.recompute=auto comes to, in a run and in its plan alike.

#include "framework/planner/fitting.h"

namespace trainer::planner {

/// Whether the settings leave anything to choose.
bool chooses_recomputation(const engine::Resolved& spec);

/// The fastest setting that fits, or else the leanest. `fits` is whether the job does as it is.
engine::Settings choose_for_plan(const Subject& job, const Budget& budget, bool fits);

/// Judges settings for a running job, whose ranks each simulate only themselves.
class RankTrials {
 public:
  explicit RankTrials(const Subject& job) : job_(job) {}

  /// Exact. The latest is kept, so a job that fits as it is simulates itself once.
  const Simulation& own(const engine::Settings& settings);
  /// Collective, with each rank's own budget. It chooses as choose_for_plan does.
  engine::Settings choose(const engine::Settings& given, const Budget& budget);

 private:
  Trial judge(const engine::Settings& settings, const Budget& budget, Depth depth);

  using Key = std::tuple<int64_t, transforms::Recompute, std::optional<int64_t>, bool>;

  const Subject& job_;
  std::optional<std::pair<Key, Simulation>> latest_;
};

/// As in "train.micro_batch_size=1 train.recompute=full".
std::string describe_choice(const engine::Settings& given, const engine::Settings& chosen);

}  // namespace trainer::planner
