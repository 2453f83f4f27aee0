#pragma once

// The cases of a mixture of experts, by size, so that a real GPU can be given large ones.

#include <cstdint>
#include <vector>

#include "tests/ops/rig.h"

namespace trainer::testing {

/// ops::mixture_of_experts. The leaves are the logits, the input and the trained weights.
struct MixtureCase {
  int64_t tokens, experts, top_k, features, hidden;
  bool renormalize = true;
  int64_t favourites = 0;    ///< If set, tokens pick only among this many experts.
  int64_t adapter_rank = 0;  ///< If set, only an adapter is trained.
  bool frozen = false;       ///< The experts are frozen, and stored in bf16.
  bool balanced = false;     ///< With the load-balancing loss.

  OpCase op() const;
};

/// The router's kernels, launched directly, on logits with many ties.
struct RouterCase {
  int64_t tokens, experts, top_k;
  std::vector<int32_t> sample_starts;

  OpCase op() const;
};

enum class GroupedForm : uint8_t { NT, NN, TN };

struct GroupedCase {
  std::vector<int32_t> rows;  ///< Of each group.
  int64_t a_cols, out_cols;
  int64_t margin = 8;       ///< As in Window.
  bool accumulate = false;  ///< Then with a scale too, and TN's result is in fp32.

  OpCase op(GroupedForm form) const;
};

}  // namespace trainer::testing
