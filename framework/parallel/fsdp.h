#pragma once

#include "framework/nn/module.h"
#include "framework/parallel/fsdp_options.h"

namespace trainer::parallel {

/// The rows that a rank owns: equal shares rounded up, so the last ranks may have fewer, or none.
nn::Shard shard_of(int64_t rows, const Layout& layout);

/// Runs a model whose parameters are split by rows. A unit's weights are gathered while the unit
/// before it computes, and its gradients are reduced while the next one's are made.
///
/// Constructing it only assigns rows. With one shard nothing is gathered, and fp32 weights and all
/// gradients are the optimizer's own tensors.
class Fsdp {
 public:
  Fsdp(nn::Model& model, Device& device, const Mesh& mesh, Strategy strategy);

  /// Forward only. Returns what the last unit does.
  Variable infer(ops::Context& context, const nn::Batch& batch);
  /// Forward and backward. After a step's last micro-batch, each parameter's grad() is the sum over
  /// all micro-batches and ranks.
  void accumulate(ops::Context& context, const nn::Batch& batch, bool last);
  /// Drops every gathered or cast weight. Called before the masters change.
  void release_weights();

 private:
  /// The parameters of a unit, or of the root, which are gathered and reduced together.
  struct Group {
    std::vector<nn::Parameter*> parameters;
    bool gathered = false;
    std::unique_ptr<kernels::Event> arrival;
  };
  struct Reduction {
    std::vector<std::pair<nn::Parameter*, Tensor>> gradients;
    std::unique_ptr<kernels::Event> done;
  };

  Variable forward(ops::Context& context, const nn::Batch& batch);
  void before_backward(size_t unit, const ops::Context& context);
  void gather(Group& group, const ops::Context& context);
  const Tensor& encoded_shard(nn::Parameter& parameter, const ops::Context& context);
  void await(Group& group);
  void release(Group& group);
  void reduce(Group& group);
  void finish_reduction();
  void sum_over_replicas(const std::vector<nn::Parameter*>& parameters);

  nn::Model& model_;
  Device& device_;
  const Mesh& mesh_;
  bool sharded_;
  bool release_after_use_;
  Group root_;
  std::vector<Group> units_;
  Reduction in_flight_;
  bool first_micro_batch_ = true;
  bool last_micro_batch_ = false;
};

}  // namespace trainer::parallel
