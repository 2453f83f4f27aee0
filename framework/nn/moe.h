#pragma once

#include "framework/nn/mlp.h"
#include "framework/ops/moe.h"

namespace trainer::nn {

/// A mixture of SwiGLU experts, with a softmax router. Tensor parallelism divides each expert as it
/// does an Mlp, and expert parallelism gives each rank some of the experts.
class Moe final : public FeedForward {
 public:
  struct Spec {
    /// The router is NAME.gate, and an expert's layers are NAME.experts.NUMBER.{gate,up,down}.
    std::string name;
    std::string gate = "gate_proj", up = "up_proj", down = "down_proj";
    int64_t width = 0, expert_width = 0;
    // These three are the same in all of a model's layers.
    int64_t experts = 0;  ///< At most kernels::kMaxExperts.
    int64_t top_k = 0;
    double aux_loss_weight = 0;
    bool renormalize = false;  ///< The weights of a token's experts sum to 1.
    InitRule init;
  };

  explicit Moe(const Spec& spec);

  Variable operator()(ops::Context& context, Variable x) const override;
  const std::string& output_name() const override { return down_.name(); }
  std::string split_obstacle(int parts) const override;
  void split(const Slice& slice) override;

  const Spec& spec() const { return spec_; }
  /// Narrows it to one expert-parallel rank's experts, before any `split`.
  void keep_experts(const Slice& slice);

  /// Those of a model, which this numbers in order.
  static std::vector<Moe*> all_of(Module& model);

 private:
  Spec spec_;
  Linear& router_;
  Linear& gate_up_;
  Linear& down_;
  int64_t layer_ = 0;
};

}  // namespace trainer::nn
