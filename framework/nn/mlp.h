#pragma once

#include "framework/nn/layers.h"

namespace trainer::nn {

/// The part of a block that works on each token alone.
class FeedForward : public Module {
 public:
  virtual Variable operator()(ops::Context& context, Variable x) const = 0;

  virtual const std::string& output_name() const = 0;
  /// As in Linear, for the norm before it.
  virtual ops::NormOutput norm_output() const { return ops::NormOutput::Stored; }
  // As in Unit.
  virtual std::string split_obstacle(int parts) const = 0;
  virtual void split(const Slice& slice) = 0;
};

/// down(activation(up(x))). For SwiGLU and GeGLU, `up` is gate | up. Tensor parallelism makes `up`
/// column-parallel and `down` row-parallel.
class Mlp final : public FeedForward {
 public:
  struct Spec {
    Linear::Spec up;
    ops::ActivationKind activation;
    Linear::Spec down;
  };

  explicit Mlp(const Spec& spec);

  Variable operator()(ops::Context& context, Variable x) const override;
  const std::string& output_name() const override { return down_.name(); }
  ops::NormOutput norm_output() const override { return up_.norm_output(); }
  std::string split_obstacle(int parts) const override;
  void split(const Slice& slice) override;

 private:
  Linear& up_;
  Linear& down_;
  ops::ActivationKind activation_;
};

}  // namespace trainer::nn
