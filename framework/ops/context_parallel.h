#pragma once

// Context parallelism as in DeepSpeed-Ulysses. Each rank has a run of the micro-batch's rows. For
// attention, an all-to-all trades those for all rows of some heads. Every head costs the same, so
// the causal work is balanced whatever the lengths of the sequences and windows.

#include "framework/ops/context.h"
#include "framework/ops/heads.h"

namespace trainer::ops {

/// Neighbouring heads of a share, in which each key-value head serves equally many query heads.
struct HeadRun {
  int64_t first_query, query, first_key_value, key_value;
};

/// The heads that one rank attends with. The query heads are dealt as evenly as can be, and a
/// key-value head goes to every rank that has one of its query heads.
struct HeadShare {
  int64_t first_query, first_key_value;
  Heads heads;
  Heads most;  ///< Of any rank. All reserve memory for this many, so that one plan serves them.
  std::vector<HeadRun> runs;

  static HeadShare of(const Heads& all, int rank, int ranks);
};

/// From this rank's rows of q | k | v to all rows of its share of them.
Variable rows_to_heads(Context& context, const Variable& qkv, const Heads& heads);

/// From all rows of its share of attention's output to its rows of all of that.
Variable heads_to_rows(Context& context, const Variable& out, const Heads& heads);

}  // namespace trainer::ops
