#pragma once

// Blocks that come and go out of step with each other leave gaps. A job's requests are known before
// it runs, so such blocks can be sent to opposite ends of one segment.

#include <compare>
#include <set>
#include <vector>

#include "framework/tensor/usage.h"

namespace trainer {

/// All that a pool knows of a block when it must place it.
struct BlockKind {
  int64_t length;
  Use use;

  auto operator<=>(const BlockKind&) const = default;
};

struct PoolEvent {
  const std::byte* block;
  BlockKind kind;
  bool is_taken;  ///< Else it is given back.
};

struct Placement {
  int64_t footprint_bytes = 0;
  std::set<BlockKind> at_high_end;
};

/// Searches until the footprint is near the peak, or no small change lowers it.
Placement find_placement(const std::vector<PoolEvent>& events);

}  // namespace trainer
