#pragma once

#include "framework/engine/resolve.h"
#include "framework/nn/moe.h"
#include "framework/optim/optimizer.h"
#include "framework/parallel/fsdp.h"
#include "framework/telemetry/phases.h"

namespace trainer::engine {

/// This rank's part of a model, with all that trains it. No tensor has storage before the load.
struct ShardedModel {
  transforms::Transforms transforms;
  std::unique_ptr<nn::Model> module;
  std::unique_ptr<ops::Objective> objective;  ///< Null if the model has a loss of its own.
  std::vector<std::string> loss_terms;        ///< The objective's, and then the model's.
  std::vector<nn::Moe*> moe_layers;
  std::unique_ptr<parallel::Fsdp> fsdp;
  std::unique_ptr<optim::Optimizer> optimizer;  ///< Null if no step is to be taken.
  kernels::AttentionChoice attention;           ///< Of training steps.

  /// The objective's, or null.
  ops::Reference* reference() const { return objective ? objective->reference() : nullptr; }
};

/// Constructs the model, applies the transforms and shards it, as the phases "build", "convert"
/// and "shard". Collective.
ShardedModel build(const Runtime& runtime, const Resolved& spec, telemetry::PhaseLog& phases);

/// Whether tensor-parallel ranks also divide the residual stream in training.
bool is_sequence_parallel(const Settings& settings, const parallel::Layout& layout);

int64_t count_parameters(nn::Model& model);
/// Those of this rank's shards.
int64_t count_own_parameters(nn::Model& model);

}  // namespace trainer::engine
