#pragma once

#include "framework/nn/module.h"
#include "framework/optim/options.h"

namespace trainer::parallel {
class Fsdp;
}  // namespace trainer::parallel

namespace trainer::optim {

/// Updates this rank's shards of the trainable parameters from their gradients.
class Optimizer {
 public:
  virtual ~Optimizer() = default;

  /// Allocates the gradients and any optimizer state that was not loaded, below the activations.
  virtual void allocate() = 0;
  /// Adds this rank's part of the squared gradient norm to an F64. Of replicas, one counts.
  virtual void add_grad_squares(const Tensor& sum) = 0;
  /// Takes step number `step`, given the global squared norm. Does nothing if that is not finite.
  virtual void update(int64_t step, double lr, const Tensor& grad_sum_squares) = 0;
  /// Lists the optimizer state, for a checkpoint to save or fill. What is not filled starts afresh.
  virtual void publish(std::vector<Piece>& pieces) = 0;
};

/// Rejects options that do not suit the model, as the transforms have left it.
void check_options(const Options& options, nn::Model& model);

/// The optimizer that `options` choose, for this rank's `stage` of the model.
std::unique_ptr<Optimizer> make_optimizer(const Options& options, double max_grad_norm,
                                          nn::Model& model, const parallel::Fsdp& stage,
                                          Device& device, uint64_t seed);

}  // namespace trainer::optim
