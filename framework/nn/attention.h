#pragma once

#include <optional>

#include "framework/nn/layers.h"
#include "framework/ops/attention.h"

namespace trainer::nn {

/// Causal multi-head self-attention, with grouped queries. Tensor parallelism splits it by heads.
class Attention final : public Module {
 public:
  /// RMS norms of the queries and the keys, before RoPE.
  struct HeadNorms {
    Norm::Spec queries, keys;
    bool span_heads = false;  ///< Each is one norm over all heads, and not a norm of each head.
  };
  struct Spec {
    Linear::Spec qkv;
    ops::Heads heads;
    std::optional<HeadNorms> head_norms;
    const Rotary* rotary = nullptr;
    int64_t window = 0;  ///< The tokens that each one sees, itself included; 0 is all before it.
    double dropout = 0;  ///< Of the attention probabilities.
    Linear::Spec out;
    double clip_qkv = 0;  ///< If set, the largest magnitude in q, k and v after their norms.
  };

  explicit Attention(const Spec& spec);

  Variable operator()(ops::Context& context, Variable x) const;

  int64_t width() const { return qkv_.projection().in_features(); }
  const std::string& output_name() const { return out_.name(); }
  ops::NormOutput norm_output() const { return qkv_.norm_output(); }
  /// As in Unit.
  std::string split_obstacle(int parts) const;
  void split(const Slice& slice);

 private:
  Linear& qkv_;
  Norm* query_norm_;
  Norm* key_norm_;
  Linear& out_;
  ops::Heads heads_;
  int64_t first_head_ = 0;
  const Rotary* rotary_;
  int64_t window_;
  double dropout_;
  bool norms_span_heads_;
  float clip_qkv_;
};

}  // namespace trainer::nn
