#pragma once

#include "framework/nn/parameter.h"
#include "framework/optim/options.h"

namespace trainer::optim {

/// AdamW on this rank's shards, with clipping inside the same pass. Moments are allocated when they
/// are loaded or first needed.
class AdamW {
 public:
  AdamW(const Options& options, double max_grad_norm, std::vector<nn::Parameter*> parameters,
        Device& device);

  /// Allocates the gradients and moments that do not exist yet, so they lie below the activations.
  void allocate();
  /// Adds this rank's part of the squared gradient norm to an F64. Of replicas, one counts.
  void add_grad_squares(const Tensor& sum);
  /// Takes step number `step`, given the global squared norm. Does nothing if that is not finite.
  void update(int64_t step, double lr, const Tensor& grad_sum_squares);

  void publish(std::vector<Piece>& pieces);

 private:
  const Tensor& moment(size_t parameter, size_t which);

  Options options_;
  double max_grad_norm_;
  std::vector<nn::Parameter*> parameters_;
  Device& device_;
  std::vector<std::array<Tensor, 2>> moments_;
};

}  // namespace trainer::optim
