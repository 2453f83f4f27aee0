#pragma once

#include <map>
#include <span>

#include "framework/tensor/autograd.h"

namespace trainer::ops {

/// The ranks that divide each layer between them.
struct TensorParallelGroup {
  kernels::Collective* group = nullptr;  ///< Null if there is only this one.
  /// Whether they also divide the residual stream, into equal runs of rows that are padded with 0.
  bool sequence_parallel = false;
};

/// What attention remembers of one sequence from pass to pass.
struct KeyValueCache {
  int64_t positions = 0;  ///< The most that the sequence will have.
  /// k | v by layer. A layer makes its own when it first runs, so a rank has only its share.
  std::map<std::string, Tensor> layers;
};

/// A micro-batch whose samples lie end to end, and not in equal runs of rows. Tensors are I32.
/// A context-parallel rank has an equal run of its rows, and all its sequences and `places`.
struct Packing {
  int64_t rows = 0;       ///< 0 if the micro-batch is not packed.
  int64_t first_row = 0;  ///< Of this context-parallel rank.
  /// Those of a full micro-batch. Activations reserve as much, so that every micro-batch takes and
  /// frees the blocks that the plan's did.
  int64_t reserved_rows = 0;
  Tensor positions, places;  ///< As in kernels::Rope and Dropout.

  int64_t sequences = 0, longest = 0;
  Tensor cu_seqlens;
  std::span<const int32_t> host_cu_seqlens;  ///< Empty on the meta device, as are the other spans.

  /// The rows that have a target, and those targets. Both end with any -1 that rounds them up.
  Tensor target_rows, target_ids;
  Tensor target_slots;  ///< Each row's place among those, or -1.
  std::span<const int32_t> host_target_rows;
  std::span<const uint64_t> sample_keys;  ///< As data::Dataset::key gives them.

  explicit operator bool() const { return rows > 0; }
};

/// Which of this rank's rows each of a micro-batch's samples has.
struct SampleRows {
  kernels::SampleBounds samples;
  int64_t most = 0;  ///< The samples that any micro-batch may have.
};

/// What a model's mixtures of experts share. See load_balancing.h.
struct Routers {
  int64_t experts = 0, top_k = 0;  ///< 0 in a dense model.
  float balance_scale = 0;  ///< The auxiliary loss's weight / the step's samples on all ranks.
  Tensor load;              ///< If set, each expert's picks are added to it: F64 [layers, experts].
  /// The micro-batch's RouterSums. They go down a pipeline with its activations, and come back
  /// complete with its gradients.
  Tensor sums;
  bool is_summing = false;
};

class Objective;

/// What the ops of one micro-batch share. It outlives the backward pass.
/// Activations are [tokens, features].
struct Context {
  Device& device;
  DType dtype = DType::F32;
  Tape* tape = nullptr;  ///< Null in evaluation.
  int64_t seq_len = 1;
  int64_t samples = 1;
  Packing packing;  ///< If it is set, `seq_len` is the most that a sample may have.
  SampleRows bounds;
  TensorParallelGroup ranks;
  // Each is null if there is only this rank.
  kernels::Collective* context_group = nullptr;
  kernels::Collective* expert_group = nullptr;
  Routers routers;
  kernels::AttentionChoice attention;

  uint64_t seed = 0;
  int64_t step = 0;
  int64_t first_sample = 0;  ///< This micro-batch's place in the global batch.

  Objective* objective = nullptr;  ///< Of a language model's head.
  Tensor loss_sum;                 ///< F64 sums: the loss, and then each of `loss_terms`.
  std::span<const std::string> loss_terms;
  /// 1 / the step's number of loss terms on all ranks. Known beforehand, so a loss can make its
  /// gradients in the forward pass.
  float loss_scale = 1.0F;
  float target_scale = 1.0F;  ///< The same for its target tokens.

  // In generation, a sequence's first pass may be any length, and later ones are one token.
  KeyValueCache* cache = nullptr;
  int64_t first_position = 0;  ///< Of this pass, in that sequence.

  bool training() const { return tape != nullptr; }
  /// The ranks that divide the micro-batch's rows, if any do. In generation, none do.
  kernels::Collective* context_parallel() const { return packing ? context_group : nullptr; }
  int64_t rows() const { return packing ? packing.rows : samples * seq_len; }
  /// Those of the residual stream that this rank has.
  int64_t stream_rows() const {
    return ranks.sequence_parallel ? ceil_div(rows(), ranks.group->size()) : rows();
  }
  /// What a full micro-batch has in place of `rows`, which are proportional to this one's tokens.
  int64_t reserved(int64_t rows) const {
    return packing ? ceil_div(rows * packing.reserved_rows, packing.rows) : rows;
  }
  /// A tensor whose first axis is proportional to the tokens.
  Tensor per_token(DType type, const Shape& shape) const;
  Tensor activation(int64_t rows, int64_t cols) const { return per_token(dtype, {rows, cols}); }
  /// In the memory that `most_cols` would take.
  Tensor narrowed(DType type, int64_t rows, int64_t cols, int64_t most_cols) const {
    return per_token(type, {rows, most_cols}).view(0, {rows, cols});
  }
  Tensor like(const Tensor& other) const { return per_token(other.dtype(), other.shape()); }
  /// `tensor` itself if nothing else sees it, else a new one like it.
  Tensor reuse(const Tensor& tensor) const {
    return tensor.is_sole_owner() ? tensor : like(tensor);
  }

  /// `tensor` itself if nothing else sees it, else a copy.
  Tensor writable(const Tensor& tensor) const;

  /// Where the loss term of this name is summed, on the device.
  double* sum_of(std::string_view term) const;

  Variable variable(Tensor value) const;
  /// Makes `value` a variable. In training, `backward` is later given its gradient, if it has one.
  Variable result(Tensor value, std::function<void(Tensor)> backward) const;

  /// The mask of the place called `name`; inactive in evaluation.
  Dropout dropout(std::string_view name, double rate) const;
};

/// Throws unless the op's argument has the shape that it needs.
void expect_shape(std::string_view argument, const Shape& actual, const Shape& expected);

}  // namespace trainer::ops
