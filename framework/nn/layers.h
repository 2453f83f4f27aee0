#pragma once

#include "framework/nn/adapter.h"
#include "framework/nn/module.h"
#include "framework/ops/elementwise.h"
#include "framework/ops/expert_linear.h"
#include "framework/ops/linear.h"
#include "framework/ops/norm.h"
#include "framework/ops/rope.h"

namespace trainer::nn {

/// The one linear layer. Transforms change it through its slots: the matmul, the quantized form of
/// its weight, an adapter, and the side that tensor-parallel ranks divide.
class Linear final : public Module {
 public:
  using Output = Adapter::Output;
  struct Spec {
    std::string name;
    int64_t in_features = 0;
    int64_t out_features = 0;
    /// In place of out_features: layers with one input, fused into a single matmul.
    std::vector<Output> fused;
    Sections sections;  ///< Of out_features.
    bool bias = false;
    bool input_major = false;  ///< The weight is [in, out]. Not for fused layers.
    InitRule init;
    Parameter* tied = nullptr;  ///< Another module's parameter, to use as the weight.
    bool optional = false;      ///< As in NamedTensor.
    int64_t experts = 0;     ///< If set, `fused` has the same layers of each of this many in turn.
    bool is_router = false;  ///< Small changes to it change which experts run, so it stays exact.
  };

  explicit Linear(const Spec& spec);

  Variable operator()(ops::Context& context, Variable x) const;

  const std::string& name() const { return name_; }
  /// The layers, as Transformers names them, that this one computes.
  const std::vector<std::string>& layer_names() const { return layer_names_; }
  const ops::Projection& projection() const { return projection_; }
  Parameter& weight() const { return *weight_; }
  bool is_tied() const { return tied_; }
  bool has_adapter() const { return adapter_ != nullptr; }
  /// How this layer wants the output of a norm that it alone reads.
  ops::NormOutput norm_output() const {
    const bool fuses = projection_.matmul->fuses_inputs() && !adapter_ && divided_ == Side::None;
    return fuses ? ops::NormOutput::Fused : ops::NormOutput::Stored;
  }
  int64_t experts() const { return experts_; }
  bool is_router() const { return is_router_; }
  /// For a layer of experts, in place of operator().
  ops::ExpertLinear as_experts() const {
    return {projection_, adapter_ ? &adapter_->layer() : nullptr};
  }
  const Sections& sections() const { return sections_; }
  /// The weight's axis of output features.
  size_t output_axis() const { return projection_.input_major ? 1 : 0; }
  /// A description of some of the weight's parts, with the slice that another tensor-parallel rank
  /// has.
  Parameter weight_of_rank(const Slice& slice, std::vector<NamedTensor> parts) const;

  void set_matmul(std::unique_ptr<ops::LinearMatmul> matmul);
  /// Before any split. The adapter takes part in operator() alone, and not in the projection.
  void add_adapter(const Adapter::Spec& spec);
  /// It then takes the residual stream, and gives a slice of its outputs.
  void make_column_parallel(const Slice& slice);
  /// It then takes a slice of its inputs, and gives the residual stream.
  void make_row_parallel(const Slice& slice);

 private:
  enum class Side : uint8_t { None, Inputs, Outputs };

  std::string name_;
  std::vector<std::string> layer_names_;
  Parameter* weight_;
  Parameter* bias_ = nullptr;
  Adapter* adapter_ = nullptr;
  bool tied_;
  Sections sections_;
  int64_t experts_;
  bool is_router_;
  Side divided_ = Side::None;
  ops::Projection projection_{};
  std::unique_ptr<ops::LinearMatmul> matmul_;
};

class Norm final : public Module {
 public:
  struct Spec {
    std::string name;
    ops::NormKind kind;
    int64_t width;
    double eps;
    bool bias = false;
    bool zero_centered = false;  ///< It multiplies by 1 + weight, and the weight starts at 0.
  };

  explicit Norm(const Spec& spec);

  Variable operator()(ops::Context& context, const Variable& x) const {
    return ops::norm(context, x, layer_);
  }
  const ops::Normalization& layer() const { return layer_; }

 private:
  ops::Normalization layer_;
};

/// The table of rotary position embeddings, shared by all blocks.
class Rotary final : public Module {
 public:
  explicit Rotary(ops::RopeFrequencies frequencies) : frequencies_(std::move(frequencies)) {}
  explicit Rotary(std::vector<float> frequencies) : frequencies_{std::move(frequencies)} {}

  void make_buffers(Device& device, int64_t seq_len) override;
  const ops::RopeTables& tables() const { return tables_; }

 private:
  ops::RopeFrequencies frequencies_;
  ops::RopeTables tables_;
};

}  // namespace trainer::nn
