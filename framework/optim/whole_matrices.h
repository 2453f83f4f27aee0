#pragma once

// Working on whole matrices whose rows and columns are divided between the ranks of a stage.

#include <functional>
#include <span>
#include <vector>

#include "framework/nn/layers.h"
#include "framework/parallel/mesh.h"

namespace trainer::optim {

/// One of the matrices that a linear layer's weight holds, such as k of q | k | v.
struct LayerMatrix {
  /// What one rank has of it, which may be nothing.
  struct Share {
    Box box;                          ///< Of the matrix.
    int64_t first_row, first_column;  ///< Where that lies in the rank's shard of the weight.
  };

  const nn::Linear* layer;
  size_t part;  ///< The named tensor,
  Box box;      ///< and what it is of that.

  /// Neighbours in the list belong to different expert-parallel ranks, which then send side by
  /// side.
  static std::vector<LayerMatrix> all_of(const nn::Linear& layer, int expert_ranks);
  Share share_of(const parallel::Layout& rank) const;
};

/// Gives the stage's rank number i all of matrices[i], calls `change` on it there, and hands the
/// result back. shares[i] is this rank's share of that matrix, in BF16, before and after. There
/// are at most as many matrices as ranks. Collective within the stage.
void change_on_owners(Device& device, const parallel::Mesh& mesh,
                      std::span<const LayerMatrix> matrices, std::span<const Tensor> shares,
                      const std::function<void(const Tensor&)>& change);

}  // namespace trainer::optim
