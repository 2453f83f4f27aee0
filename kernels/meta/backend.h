#pragma once

#include "kernels/api/backend.h"
#include "kernels/meta/speeds.h"

namespace trainer::kernels::meta {

/// What a rank has been asked to move, and how its compute stream would have spent its time.
struct Tally {
  double sent_bytes = 0;    ///< To other ranks, with collectives as rings.
  double copied_bytes = 0;  ///< Between the host and the device, either way.
  double matmul_seconds = 0, attention_seconds = 0, optimizer_seconds = 0, other_seconds = 0;
  /// What is left of collectives and copies once they have overlapped with kernels.
  double communication_seconds = 0, copy_seconds = 0;

  double seconds() const {
    return matmul_seconds + attention_seconds + optimizer_seconds + other_seconds +
           communication_seconds + copy_seconds;
  }
  void add(const Tally& other, double times);
};

/// Stands in for `target`: it hands out addresses with nothing behind them, and computes nothing.
/// Each stream has a clock that its work advances at these speeds. It adds to `tally`.
std::unique_ptr<Backend> make_backend(Target target,
                                      std::shared_ptr<Tally> tally = std::make_shared<Tally>(),
                                      Speeds speeds = {});

/// A host group for `connect`, whose other ranks are imagined.
std::unique_ptr<Collective> imagine_group(const Members& members);

}  // namespace trainer::kernels::meta
