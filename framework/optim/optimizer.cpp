#include "framework/optim/optimizer.h"

#include "framework/nn/name_patterns.h"
#include "framework/optim/adamw.h"
#include "framework/optim/muon.h"
#include "framework/parallel/fsdp.h"

namespace trainer::optim {

void check_options(const Options& options, nn::Model& model) {
  for (const Group& group : options.groups) nn::require_match("optim.groups", group.match, model);
  if (options.name == Algorithm::Muon) check_muon(options, model);
}

std::unique_ptr<Optimizer> make_optimizer(const Options& options, double max_grad_norm,
                                          nn::Model& model, const parallel::Fsdp& stage,
                                          Device& device, uint64_t seed) {
  if (options.name == Algorithm::Muon)
    return make_muon(options, max_grad_norm, model, stage, device);
  return std::make_unique<AdamW>(options, max_grad_norm, stage.trainable(), device, seed);
}

}  // namespace trainer::optim
