#pragma once

#include "framework/nn/module.h"
#include "framework/ops/linear.h"
#include "framework/ops/norm.h"

namespace trainer::nn {

/// The one linear layer. Passes change it through its slots: the product, and the wire format of
/// its weight.
class Linear final : public Module {
 public:
  struct Output {
    std::string name;
    int64_t features;
  };
  struct Spec {
    std::string name;
    int64_t in_features = 0;
    int64_t out_features = 0;
    /// In place of out_features: layers with one input, fused into a single product.
    std::vector<Output> fused;
    bool bias = false;
    bool input_major = false;  ///< The weight is [in, out]. Not for fused layers.
    InitRule init;
    Parameter* tied = nullptr;  ///< Another module's parameter, to use as the weight.
  };

  explicit Linear(const Spec& spec);

  Variable operator()(ops::Context& context, const Variable& x) const {
    return ops::linear(context, x, projection_);
  }

  const std::string& name() const { return name_; }
  /// The layers, as Transformers names them, that this one computes.
  const std::vector<std::string>& layer_names() const { return layer_names_; }
  const ops::Projection& projection() const { return projection_; }
  Parameter& weight() const { return *weight_; }
  bool is_tied() const { return tied_; }

  void set_product(std::unique_ptr<ops::Product> product);

 private:
  std::string name_;
  std::vector<std::string> layer_names_;
  Parameter* weight_;
  bool tied_;
  ops::Projection projection_{};
  std::unique_ptr<ops::Product> product_;
};

class Norm final : public Module {
 public:
  struct Spec {
    std::string name;
    ops::NormKind kind;
    int64_t width;
    double eps;
    bool bias = false;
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
  explicit Rotary(std::vector<float> frequencies) : frequencies_(std::move(frequencies)) {}

  void make_buffers(Device& device, int64_t seq_len) override;
  const Tensor& table() const { return table_; }

 private:
  std::vector<float> frequencies_;
  Tensor table_;
};

}  // namespace trainer::nn
