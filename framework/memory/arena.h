#pragma once

#include <limits>
#include <map>
#include <vector>

#include "framework/memory/free_list.h"
#include "framework/memory/placement.h"
#include "kernels/api/backend.h"

namespace trainer {

/// Where a pool's blocks lie: in the first gap that fits, oldest segment first. A planned segment
/// fills from both ends, as its Placement says. Lengths are multiples of kAlignment.
///
/// Large host blocks are each an allocation of their own, kept for the next block of that length:
/// they are long-lived or come again alike, and pinned memory is too costly to leave in gaps.
class Arena {
 public:
  Arena(kernels::Backend& backend, kernels::Space space);
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;
  ~Arena();

  /// Null if it is out of memory.
  std::byte* allocate(BlockKind kind);
  void free(std::byte* block, int64_t length) noexcept;
  void trim();

  void expect(Placement placement) { expected_ = std::move(placement); }
  void set_limit(int64_t bytes) { limit_bytes_ = bytes; }
  int64_t reserved_bytes() const { return reserved_bytes_; }
  int64_t backend_allocations() const { return backend_allocations_; }

 private:
  struct Segment {
    std::byte* base;
    int64_t bytes;
    int64_t backed_bytes;  // its part of the reserved memory
    FreeList gaps;
    std::map<BlockKind, Preference> preferences;
  };

  bool stands_alone(int64_t length) const;
  std::byte* allocate_alone(int64_t length);
  std::byte* allocate_from_segments(BlockKind kind);
  std::byte* carve(Segment& segment, BlockKind kind);
  std::byte* reserve(int64_t bytes, int64_t backed_bytes);

  kernels::Backend& backend_;
  kernels::Space space_;
  bool backed_on_demand_;  // a page costs nothing until it is touched
  std::vector<Segment> segments_;
  std::multimap<int64_t, std::byte*> spares_;  // free blocks that stand alone, by length
  Placement expected_;
  int64_t limit_bytes_ = std::numeric_limits<int64_t>::max();
  int64_t reserved_bytes_ = 0;
  int64_t backend_allocations_ = 0;
};

}  // namespace trainer
