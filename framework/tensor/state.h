#pragma once

#include <map>
#include <optional>

#include "framework/tensor/tensor.h"

namespace trainer {

/// This rank's box of a named tensor, which may be empty. It is what loaders fill and what
/// checkpoints save; neither knows what the tensor means.
struct Piece {
  std::string name;
  Shape shape;  ///< Of the whole tensor, with at least one axis.
  DType dtype = DType::F32;
  Box box;
  /// The box's elements, in device or host memory. The first call may allocate them.
  std::function<Tensor()> storage;
  int replicas = 1;  ///< How many ranks hold this same box,
  int replica = 0;   ///< and which of them this one is.
  /// If set, the rows of `storage` are wider than the box, which is their columns from this one.
  std::optional<int64_t> first_column;
  /// The box's first columns, if they also end another rank's box. That rank saves them.
  int64_t borrowed_columns = 0;
  bool frozen = false;  ///< Its values never change after the load, so a run writes them once.
};

/// The values that are not tensors. They are the same on every rank.
struct Scalars {
  std::map<std::string, int64_t> counters;
  std::map<std::string, std::string> texts;  ///< Any bytes.
};

/// Everything that a run needs to continue. Names are paths, such as "model/lm_head.weight".
struct State {
  std::vector<Piece> pieces;
  Scalars scalars;
};

}  // namespace trainer
