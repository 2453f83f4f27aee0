#pragma once

// Blocks that come and go out of step with each other leave gaps. A job's requests are known before
// it runs, so such blocks can be sent to opposite ends of one segment, or into each other's gaps.

#include <compare>
#include <map>
#include <vector>

#include "framework/memory/free_list.h"
#include "framework/memory/usage.h"

namespace trainer {

/// All that a pool knows of a block when it must place it.
struct BlockKind {
  int64_t length;
  Use use;
  bool in_backward = false;  ///< The backward pass soon frees what it allocates.

  auto operator<=>(const BlockKind&) const = default;
};

struct PoolEvent {
  const std::byte* block;
  BlockKind kind;
  bool is_taken;  ///< Else it is freed.
};

struct Placement {
  int64_t reserved_bytes = 0;
  std::map<BlockKind, Preference> preferences;  ///< Other kinds have the default one.
};

/// A greedy search, which ends when the reserved memory is near the peak or no single change lowers
/// it.
Placement find_placement(const std::vector<PoolEvent>& events);

}  // namespace trainer
