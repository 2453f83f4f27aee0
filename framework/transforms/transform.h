#pragma once

#include <set>

#include <nlohmann/json_fwd.hpp>

#include "framework/base/console.h"
#include "framework/nn/module.h"
#include "framework/weights/source.h"

namespace trainer::transforms {

/// The weights that a job is about to load.
struct Start {
  weights::Source* source;  ///< On rank 0 of a new run from trained weights; otherwise null.
  std::string prefix;       ///< Of the source's names.
  std::set<std::string> initialized;  ///< The tensors that it lacks, which come from the seed.
  bool grows_vocabulary;
  std::vector<int32_t> end_ids;  ///< The tokens with which the data's records end.
};

/// Changes a model on the meta device, before it is sharded, and keeps any state that the change
/// needs. One that its options turn off is still called, since a checkpoint may have had it on.
class Transform {
 public:
  virtual ~Transform() = default;

  /// Rejects options that do not suit the model. All transforms check before any applies.
  virtual void check(nn::Model& /*model*/) const {}
  virtual void apply(nn::Model& model, Device& device, Console& console) = 0;

  /// Rejects weights from which the changed model could not learn.
  virtual void check_start(nn::Model& /*model*/, const Start& /*start*/) const {}
  /// On a resume, reads back what `publish` listed.
  virtual void restore(weights::Source& /*checkpoint*/, Console& /*console*/) {}

  /// Before the forward passes of a step, an evaluation or a generation.
  virtual void before_passes(kernels::Collective& /*everyone*/) {}
  /// After a step's last backward pass, and before the optimizer's update.
  virtual void before_update(kernels::Collective& /*everyone*/) {}
  /// Lists its state for a checkpoint. Every rank has all of it, as one of `replicas`.
  virtual void publish(int /*replicas*/, int /*replica*/, std::vector<Piece>& /*pieces*/) {}
  /// Adds its fields to summary.json and plan.json.
  virtual void describe(nlohmann::ordered_json& /*summary*/) const {}
};

}  // namespace trainer::transforms
