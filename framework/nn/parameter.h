#pragma once

#include <algorithm>

#include "framework/tensor/autograd.h"
#include "framework/tensor/init_rule.h"
#include "framework/tensor/state.h"

namespace trainer::nn {

/// A tensor under the name and shape that Transformers gives it.
struct NamedTensor {
  std::string name;
  Shape shape;
  InitRule init;
  /// Weights from elsewhere may lack it: it is then initialized by its rule.
  bool optional = false;
};

/// One of the near-equal parts into which tensor-parallel ranks divide a layer. The first are the
/// largest.
struct Slice {
  int index = 0;
  int parts = 1;

  int64_t first_of(int64_t total) const {
    return index * (total / parts) + std::min<int64_t>(index, total % parts);
  }
  int64_t count_of(int64_t total) const { return total / parts + (index < total % parts ? 1 : 0); }
};

/// The lengths of the runs of an axis that each split alone, such as q | k | v. None is one run.
using Sections = std::vector<int64_t>;

/// The rows of a parameter that one rank owns.
struct Shard {
  int64_t first_row = 0;
  int64_t rows = 0;
  int replicas = 1;
  int replica = 0;
};

/// How a rank keeps its shard of a parameter's master, and of its optimizer state.
struct StoragePolicy {
  DType dtype = DType::F32;  ///< Or BF16.
  bool on_host = false;
  DType grad_dtype = DType::F32;  ///< Or BF16, which only the weights of linear layers take.
};

/// How a frozen matrix is quantized: each `group` columns of a row become `words` of I32. It is
/// loaded, stored, all-gathered and saved in that form, and only its layer's matmul decodes it.
struct Packing {
  std::string suffix;  ///< After a part's name, this names the packed tensor.
  bool transposed;     ///< The packed rows are the matrix's columns.
  int64_t group;
  int64_t words;

  Shape shape_of(const Shape& matrix) const {
    return {matrix[transposed ? 1 : 0], matrix[transposed ? 0 : 1] / group * words};
  }
};

/// The form in which a weight is all-gathered and handed to kernels, when it is not a plain cast.
class WeightQuantizer {
 public:
  virtual ~WeightQuantizer() = default;

  virtual DType dtype() const = 0;
  /// Writes the master rows to `out`, and to `weight` whatever else reading them takes.
  virtual void encode(const Matrix& master, const Matrix& out, Weight& weight, bool training) = 0;

  /// Whether a step's scale is known before its weights, so that the optimizer can encode them.
  virtual bool is_delayed() const { return false; }
  /// How the optimizer is to encode the next step's weights to `out`. None before there is a scale.
  virtual kernels::WeightCast next_cast(const Tensor& /*out*/) const { return {}; }
};

/// The description of a trained tensor, and later its storage. Several named tensors can be stacked
/// by rows into one parameter, so that one matmul serves them all. Tensor parallelism narrows it
/// to a slice, and sharding then divides the rows of that.
class Parameter {
 public:
  enum class Precision : uint8_t { Activations, Full };
  /// How tensor-parallel ranks hold it, in the words of PyTorch's DTensor.
  enum class TensorSharding : uint8_t {
    Replicate,  ///< Replicated, and applied to the residual stream, whose gradient it follows.
    Partial,    ///< Replicated, and applied inside a sharded layer: each gradient is a partial sum.
    Shard,      ///< Each rank has a slice.
  };

  Parameter(std::vector<NamedTensor> parts, Precision precision);

  const std::vector<NamedTensor>& parts() const { return parts_; }
  /// The elements of all its parts, on all ranks.
  int64_t global_count() const;
  /// Of this rank's slice.
  const Shape& shape() const { return weight.shape; }
  /// The same, unless it is packed. Sharding divides these rows.
  const Shape& stored_shape() const { return stored_shape_; }
  Shape shard_shape() const;
  /// The weights that this rank's shard stands for.
  int64_t own_count() const;
  /// The type in which kernels read it, when activations are `compute`.
  DType gathered_dtype(DType compute) const;

  /// Keeps a slice of each part's `axis`, 0 or 1. Of an axis that is several `sections`, it keeps
  /// that slice of each.
  void split(size_t axis, const Slice& slice, const Sections& sections = {});

  /// For a stack of experts' tensors, before any split: keeps only that slice of its parts.
  void keep_experts(const Slice& slice);
  /// Then only the ranks that have the same experts shard it.
  bool is_expert_parallel() const { return experts_.parts > 1; }

  /// For a frozen one: stores it as `dtype`, whatever the policy for trained ones.
  void store_as(DType dtype) { frozen_dtype_ = dtype; }
  /// For a frozen matrix, before any split.
  void pack(Packing packing);
  const std::optional<Packing>& packing() const { return packing_; }
  /// Packed rows hold whole groups, so a slice may begin this many columns into them.
  int64_t first_packed_column() const { return first_packed_column_; }

  /// A parameter of full precision stays F32: it is small, and its values are far from 0.
  void set_storage_policy(const StoragePolicy& storage_policy);
  const StoragePolicy& storage_policy() const { return storage_policy_; }

  // This rank's rows. The first call allocates them. The gradient is always on the device.
  const Tensor& master(Device& device);
  const Tensor& grad(Device& device);
  /// The master or, if that is on the host or F16, a copy of it as `widened` gives it. The copy is
  /// queued on the compute stream.
  Tensor master_on_device(Device& device);
  /// `master` itself, or an F32 copy if it is F16, which few kernels read.
  static Tensor widened(const Tensor& master, Device& device);
  /// New memory that is laid out and kept like the master.
  Tensor like_master(Device& device, Use use) const;

  /// A box of a named tensor, and where it lies among some rows.
  struct Segment {
    size_t part;
    Box box;
    int64_t first_row;
    std::optional<int64_t> first_column;  ///< If it is not the whole of those rows.
  };
  /// What `rows` rows of the shard hold, from its `first_row`. Some of the boxes may be empty.
  std::vector<Segment> segments_in(int64_t first_row, int64_t rows) const;

  /// Lists each part's share of a tensor that is laid out like the master.
  void publish(const std::string& prefix, const std::function<Tensor()>& storage,
               std::vector<Piece>& pieces) const;

  /// This rank's rows in the quantized form, padded for the all-gather. They are encoded once for
  /// all passes until `release_quantized`, and by the optimizer if it can.
  const Tensor& quantized_shard(Device& device, bool training);
  void release_quantized();
  /// For an optimizer that will ask for `cast_in_update`: keeps that shard from step to step.
  void keep_quantized(Device& device);
  /// What the update of this rank's rows must also write. It may be none.
  kernels::WeightCast cast_in_update();

  Weight weight;
  bool is_matmul_operand = false;  ///< And read by no other op.
  /// Its ops widen a 16-bit value as they read it, so it needs no cast when it is all-gathered.
  bool is_read_as_stored = false;
  // Set by transforms and by sharding, while there is no storage.
  TensorSharding tensor_sharding = TensorSharding::Replicate;
  Shard shard;
  std::unique_ptr<WeightQuantizer> quantizer;
  int64_t quantized_rows = 0;  ///< Of `quantized_shard`; 0 if sharding has no use for one.

 private:
  const Tensor& quantized_storage(Device& device);
  void pack_segments(const Packing& packing);

  std::vector<NamedTensor> parts_;
  std::vector<Segment> segments_;  // of the slice, as it is stored
  Slice experts_;
  Shape stored_shape_;
  std::optional<DType> frozen_dtype_;
  std::optional<Packing> packing_;
  int64_t first_packed_column_ = 0;
  Precision precision_;
  StoragePolicy storage_policy_;
  Tensor master_, grad_, quantized_;
  bool keeps_quantized_ = false;
  bool is_encoded_ = false;  // for these passes
  bool is_cast_by_update_ = false;
};

}  // namespace trainer::nn
