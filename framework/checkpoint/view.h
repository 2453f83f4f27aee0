#pragma once

// checkpoint.h5, which shows other programs the unsharded tensors. Resuming never reads it.

#include <set>
#include <stop_token>
#include <thread>

#include "framework/checkpoint/manifest.h"

namespace trainer::checkpoint {

/// Writes and syncs a new file. Empty if `stop` interrupted it.
std::optional<ViewRecord> write_view(const std::filesystem::path& path, const Manifest& manifest,
                                     const std::stop_token& stop = {});

/// Adds the views that were too large to wait for, on a thread of its own. Destroying it abandons
/// the work, which the run's next job takes up.
class ViewBuilder {
 public:
  /// Only while paused. A step that has a view, or is gone by its turn, is skipped.
  void add(int64_t step) { pending_.insert(step); }
  /// Works from the newest step back.
  void start(const std::filesystem::path& checkpoints, const std::string& run_id);
  /// A save needs the HDF5 library, which serves one file at a time. The view in hand is begun
  /// anew.
  void pause() { thread_ = {}; }
  /// Waits for the work that was started. Returns why the last view that failed did so, if any.
  std::string finish();

 private:
  std::set<int64_t> pending_;
  std::string failure_;
  std::jthread thread_;  // last, so that it ends before what it uses
};

}  // namespace trainer::checkpoint
