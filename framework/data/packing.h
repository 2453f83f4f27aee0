#pragma once

// Packing samples of uneven length into micro-batches, with no padding between them.

#include <array>
#include <span>
#include <vector>

#include "framework/data/dataset.h"

namespace trainer::data {

/// Deals samples of these lengths into micro-batches of about equal load, none above `capacity`.
/// Returns each one's samples in order. Their number is a multiple of `ranks`: as small as will do,
/// within `fewest` and `most` for each rank. `most` must hold the samples if all are of full
/// length.
std::vector<std::vector<int64_t>> deal(std::span<const int64_t> lengths, int64_t capacity,
                                       int64_t ranks, int64_t fewest, int64_t most);

/// One packed micro-batch on the host, as ops::Packing describes it.
struct PackedBatch {
  /// The arrays, with the elements of each for one row. Those of bounds have one more in all.
  enum Array : uint8_t {
    kTokens,
    kTargets,
    kPositions,
    kPlaces,
    kCuSeqlens,
    kTargetRows,
    kTargetIds,
    kTargetSlots,
    kSampleStarts,
    kArrays
  };
  static int64_t elements(int array, int64_t rows) {
    return array == kPlaces ? 2 * rows
                            : rows + (array == kCuSeqlens || array == kSampleStarts ? 1 : 0);
  }

  struct Sample {
    int64_t place;  ///< In the global batch.
    int64_t index;  ///< In the dataset.
  };
  /// Reads the samples into `arrays`, and divides the rows into equal runs for context-parallel
  /// `ranks`. The arrays from kTargetRows on are about the run of `rank` alone. Each run, and its
  /// targets, are padded to a multiple of `granule`, of which there is at least one.
  void fill(const Dataset& dataset, std::span<const Sample> samples, int64_t granule, int rank = 0,
            int ranks = 1);

  std::array<int32_t*, kArrays> arrays{};
  int64_t first_row = 0, rows = 0;  ///< Of that run.
  int64_t sequences = 0, longest = 0, targets = 0, padded_targets = 0;
  std::vector<uint64_t> keys;
};

}  // namespace trainer::data
