#pragma once

#include "framework/nn/module.h"
#include "framework/parallel/fsdp_options.h"
#include "framework/parallel/mesh.h"

namespace trainer::parallel {

/// The rows that a rank owns: equal shares rounded up, so the last ranks may have fewer, or none.
nn::Shard shard_of(int64_t rows, const Layout& layout);

/// The layout whose shards and replicas are this parameter's.
inline Layout layout_for(const nn::Parameter& parameter, const Layout& layout) {
  return parameter.is_expert_parallel() ? layout.of_experts() : layout;
}

/// Runs a stage of a model, whose parameters are split by rows. A unit's weights are all-gathered
/// while the unit before it computes, and its gradients are reduced while the next one's are made.
///
/// Constructing it only assigns rows: none, of the parameters of other stages. With one shard
/// nothing is all-gathered, and fp32 weights and all gradients are the optimizer's own tensors.
/// Masters that are kept on the host are copied in one unit ahead of their all-gather.
class Fsdp {
 public:
  struct Plan {
    /// The runs of units that the stage has. There are several only in an interleaved pipeline.
    std::vector<std::span<nn::Unit* const>> chunks;
    Strategy strategy = Strategy::FullShard;
    bool sequence_parallel = false;  ///< As in ops::TensorParallelGroup.
    nn::StoragePolicy storage_policy;
  };

  Fsdp(nn::Model& model, Device& device, const Mesh& mesh, const Plan& plan);

  const Mesh& mesh() const { return mesh_; }
  size_t chunks() const { return chunks_.size(); }
  bool begins_model(size_t chunk) const { return chunk == 0 && mesh_.layout().is_first_stage(); }
  bool ends_model(size_t chunk) const {
    return chunk + 1 == chunks() && mesh_.layout().is_last_stage();
  }
  int64_t input_width(size_t chunk) const {
    return plan_.chunks[chunk].front()->stage_input_width();
  }
  /// Those of this stage that are trained.
  const std::vector<nn::Parameter*>& trainable() const { return trainable_; }

  /// Whether an earlier chunk trains anything. The backward pass ends at the lowest unit that does.
  bool input_needs_gradient(size_t chunk) const { return chunks_[chunk].frozen_units < 0; }

  /// Returns what the chunk's last unit does, with no gradient if nothing so far is trained.
  Variable forward(ops::Context& context, const nn::Batch& batch, Variable x, size_t chunk = 0);

  // A step's passes lie between these two, after which each parameter's grad() is the sum over all
  // micro-batches and ranks.
  void begin_step();
  void end_step();
  /// Runs the tape of one forward pass.
  void backward(Tape& tape, bool last_of_step, size_t chunk = 0);

  /// Drops every all-gathered or cast weight. Called before the masters change.
  void release_weights();

 private:
  /// The parameters of a unit, or of the root, which are all-gathered and reduced together.
  struct Group {
    std::vector<nn::Parameter*> parameters, trainable;
    bool gathered = false;
    std::unique_ptr<kernels::Event> arrival;
    std::vector<Tensor> fetched;  ///< Copies of masters that are on the host, until they are used.
    std::unique_ptr<kernels::Event> fetch_done;
  };
  struct Chunk {
    std::span<nn::Unit* const> units;
    std::vector<Group> groups;  ///< One for each unit.
    /// The place in it of the model's lowest trained unit; negative if that comes earlier.
    int64_t frozen_units;
    bool has_gradients = false;  ///< From an earlier micro-batch of this step.
  };
  struct Reduction {
    std::vector<std::pair<nn::Parameter*, Tensor>> gradients;
    std::unique_ptr<kernels::Event> done;
  };

  kernels::Collective& shards_of(const nn::Parameter& parameter) const {
    return parameter.is_expert_parallel() ? mesh_.expert_shards() : mesh_.shards();
  }
  bool is_sharded(const nn::Parameter& parameter) const { return shards_of(parameter).size() > 1; }

  Group adopt(std::vector<nn::Parameter*> parameters, kernels::Collective* sharers);
  void before_backward(Chunk& chunk, size_t unit, const ops::Context& context);
  void fetch(Group& group);
  std::vector<Tensor> take_masters(Group& group);
  void all_gather(Group& group, const ops::Context& context);
  void await(Group& group);
  void release(Group& group);
  void reduce_scatter(Group& group);
  void finish_reduction();
  void all_reduce_over(kernels::Collective& group, const std::vector<nn::Parameter*>& parameters);
  void all_reduce_replicas(const std::vector<nn::Parameter*>& parameters);

  Plan plan_;
  Device& device_;
  const Mesh& mesh_;
  bool release_after_use_;
  std::vector<nn::Parameter*> trainable_;
  Group root_;
  std::vector<Chunk> chunks_;
  Reduction in_flight_;
  // Of the backward pass that is running.
  bool first_micro_batch_ = true;
  bool last_micro_batch_ = false;
};

}  // namespace trainer::parallel
