#pragma once

#include "framework/ops/context.h"

namespace trainer::ops {

/// A correction of low rank to each of some runs of a linear layer's outputs.
struct LowRank {
  struct Run {
    int64_t first, count;
  };

  Weight* down;  ///< [rank, in] for each run, stacked.
  Weight* up;    ///< [count, rank] for each run, stacked.
  std::vector<Run> runs;
  float scale = 1.0F;
  int64_t first_input = 0;  ///< If the tensor-parallel ranks divide the inputs: this one's first.

  int64_t rank() const { return up->shape[1]; }
  /// Calls visit(run, its first column between the two matmuls, its first row of `up`).
  template <class Visit>
  void for_each_run(const Visit& visit) const {
    int64_t column = 0;
    int64_t row = 0;
    for (const Run& run : runs) {
      visit(run, column, row);
      column += rank();
      row += run.count;
    }
  }
};

/// y + scale * dropout(x) down^T up^T, in the place of `y`, which nothing else may have saved.
Variable add_low_rank(Context& context, const Variable& x, Variable y, const LowRank& layer,
                      const Dropout& mask);

}  // namespace trainer::ops
