#pragma once

#include <limits>
#include <map>
#include <vector>

#include "kernels/api/backend.h"

namespace trainer {

/// Where a pool's blocks lie: in the first gap that fits, oldest segment first. Freed blocks
/// coalesce. Lengths are multiples of kAlignment.
///
/// Large host blocks are each an allocation of their own, kept for the next block of that length:
/// they are long-lived or come again alike, and pinned memory is too dear to leave in gaps.
class Arena {
 public:
  Arena(kernels::Backend& backend, kernels::Space space);
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;
  ~Arena();

  /// Which end of a gap between two blocks is taken.
  enum class End : uint8_t { Low, High };

  /// Null if there is no room.
  std::byte* take(int64_t length, End end);
  void give_back(std::byte* block, int64_t length) noexcept;
  void trim();

  void expect(int64_t bytes) { expected_bytes_ = bytes; }
  void set_limit(int64_t bytes) { limit_bytes_ = bytes; }
  int64_t footprint_bytes() const { return footprint_bytes_; }
  int64_t backend_allocations() const { return backend_allocations_; }

 private:
  struct Segment {
    std::byte* base;
    int64_t bytes;
    int64_t backed_bytes;             // its part of the footprint
    std::map<int64_t, int64_t> gaps;  // offset to length
  };

  bool stands_alone(int64_t length) const;
  std::byte* take_alone(int64_t length);
  std::byte* take_from_segments(int64_t length, End end);
  std::byte* carve(Segment& segment, int64_t length, End end);
  std::byte* allocate(int64_t bytes, int64_t backed_bytes);

  kernels::Backend& backend_;
  kernels::Space space_;
  bool backed_on_demand_;  // a page costs nothing until it is touched
  std::vector<Segment> segments_;
  std::multimap<int64_t, std::byte*> spares_;  // free blocks that stand alone, by length
  int64_t expected_bytes_ = 0;
  int64_t limit_bytes_ = std::numeric_limits<int64_t>::max();
  int64_t footprint_bytes_ = 0;
  int64_t backend_allocations_ = 0;
};

}  // namespace trainer
