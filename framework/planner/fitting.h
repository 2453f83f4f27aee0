#pragma once

// Choosing the recomputation and the micro-batch with which a given layout fits.

#include "framework/planner/trial.h"

namespace trainer::planner {

struct Candidate {
  engine::Settings settings;
  Trial trial;

  /// Whether only the host lacks memory, and checkpoint.async=false would free some.
  bool needs_sync_saves() const {
    return trial.device_excess <= 0 && !trial.fits() && settings.checkpoint.async;
  }
};

/// Recomputation is a ladder: none, selective, more and more whole blocks, and full.
class Fitter {
 public:
  Fitter(const Subject& job, Judge judge);

  /// By rough trials, the lowest rung that fits, or else the top one. If selective recomputation
  /// is already slower than `too_slow`, it tries no other.
  Candidate least_recomputation(engine::Settings settings, double too_slow = INFINITY) const;
  /// Climbs until an exact trial fits, or the ladder ends.
  Candidate confirm(engine::Settings settings) const;
  /// The fastest setting that fits, or else the leanest. With `may_shrink`, it tries smaller
  /// micro-batches too.
  Candidate fastest(engine::Settings settings, bool may_shrink) const;
  /// `given` with the largest micro-batch that fits without recomputation and is clearly faster.
  engine::Settings enlarge(const engine::Settings& given) const;

 private:
  const data::Dataset& dataset_;
  const parallel::Layout& layout_;  // the job's own, which `fastest` and `enlarge` keep
  Judge judge_;
  int64_t blocks_;
};

/// The overrides that turn `given` into `chosen`. With `in_full`, they also repeat each key of the
/// layout that is not at its default.
std::vector<std::string> overrides_between(const engine::Settings& given,
                                           const engine::Settings& chosen, bool in_full = false);

}  // namespace trainer::planner
