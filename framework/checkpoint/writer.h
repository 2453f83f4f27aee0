#pragma once

#include <filesystem>

#include "framework/checkpoint/folders.h"
#include "framework/comm/world.h"
#include "framework/tensor/device.h"
#include "framework/tensor/state.h"

namespace trainer::checkpoint {

/// Saves a run's state. A step folder is committed atomically. Every call is collective, and a
/// failure on any rank is thrown on all of them. On a meta device it takes the same memory, and
/// neither writes nor communicates. Frozen pieces go to files of their own, which later saves link.
class Writer {
 public:
  struct Settings {
    std::filesystem::path checkpoints;
    bool async = true;
    std::string run_id;
  };

  /// Of a finished save. Only rank 0 knows more than the time.
  struct Result {
    double seconds = 0;
    bool lacks_view = false;
    std::vector<Removal> removals;
    int64_t step = 0;
    std::string frozen_id;  ///< Empty if it has no frozen files.
  };

  Writer(Settings settings, Device& device, const comm::World& world);
  /// Waits for the save in flight, but only `finish` tells whether it failed.
  ~Writer();

  /// For a job that has loaded this step: the next save links its frozen files if they suit
  /// `state`. Returns whether they do.
  bool continue_from(int64_t step, const State& state);
  /// Takes the host memory that saving will, so that a job without it fails at once and not at its
  /// first save, and so that this save does not wait for fresh pages.
  void rehearse(const State& state);
  /// Returns when the state may change again: once it is copied to host memory if asynchronous,
  /// else once it is committed. Waits for the previous save first. A checkpoint of the same step
  /// is replaced. The steps that rank 0 lists as `expired` are removed after the commit. Frozen
  /// files that cannot be linked are written before it returns, so that they need no host copy.
  void save(int64_t step, const State& state, std::vector<int64_t> expired = {});
  /// Whether a save has ended on this rank and `finish` has yet to be called. Not collective.
  bool ready() const;
  /// Waits for the save in flight, if any, frees its snapshot and throws its failure.
  void finish();
  const Result& last() const { return last_; }

  /// Where later saves go. None may be in flight.
  void move_to(std::filesystem::path checkpoints) {
    settings_.checkpoints = std::move(checkpoints);
  }
  std::filesystem::path folder_of(int64_t step) const;

 private:
  struct Flight;

  Settings settings_;
  Device& device_;
  comm::World channel_;
  std::unique_ptr<Flight> flight_;
  Result last_;
};

}  // namespace trainer::checkpoint
