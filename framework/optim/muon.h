#pragma once

#include "framework/optim/optimizer.h"

namespace trainer::optim {

/// Rejects a job that Muon cannot train.
void check_muon(const Options& options, nn::Model& model);

/// torch.optim.Muon with match_rms_adamw on the weights of the linear layers between the first unit
/// and the last, and AdamW on the rest. Each layer of a fused one is a matrix of its own.
std::unique_ptr<Optimizer> make_muon(const Options& options, double max_grad_norm, nn::Model& model,
                                     const parallel::Fsdp& stage, Device& device);

}  // namespace trainer::optim
