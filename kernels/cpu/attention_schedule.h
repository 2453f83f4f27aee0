#pragma once

// How attention's work is dealt to threads. It follows from the shapes and the number of threads
// alone, since it decides the order of the sums in the gradients of k and v.

#include <vector>

#include "kernels/api/attention.h"

namespace trainer::kernels::cpu {

/// One key-value head of one sequence, with its query heads.
struct KeyHead {
  Sequence sequence;
  int64_t index;
};

/// Heads that run side by side. Each is a task, or is divided among several `sharers`, and then
/// there are no more tasks than threads.
struct Wave {
  std::vector<KeyHead> heads;
  int64_t sharers = 1;

  int64_t tasks() const { return std::ssize(heads) * sharers; }
};

std::vector<Wave> schedule(const Attention& call, int threads);

}  // namespace trainer::kernels::cpu
