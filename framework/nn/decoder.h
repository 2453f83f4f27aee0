#pragma once

// The units of a decoder-only language model. Its batches have I32 "tokens" and "targets".

#include <optional>

#include "framework/nn/attention.h"
#include "framework/nn/moe.h"

namespace trainer::nn {

class TokenStem final : public Unit {
 public:
  struct Spec {
    NamedTensor tokens;
    Parameter* tied = nullptr;  ///< The token table, if the model holds it for the head's sake.
    std::optional<NamedTensor> positions;
    double dropout = 0;
    std::optional<int64_t> padding_id;  ///< Its row does not learn from being looked up.
    double scale = 1;  ///< Of the embeddings. It is first rounded to their type, as in Gemma.
  };

  explicit TokenStem(const Spec& spec);

  Variable forward(ops::Context& context, const Batch& batch, const Variable& x) override;
  bool backward_reads_weights() const override { return false; }
  std::string split_obstacle(int parts) const override;
  void split(const Slice& slice) override;

 private:
  Parameter& tokens_;
  Parameter* positions_;
  int64_t first_id_ = 0;
  double dropout_;
  std::optional<int64_t> padding_id_;
  float scale_;
};

/// Attention, then a feed-forward network. Each has a norm before it, after it, or both.
class DecoderBlock final : public Unit {
 public:
  /// Norms of the two outputs, before they are added to the residual stream.
  struct PostNorms {
    Norm::Spec attention, mlp;
  };
  /// The fields of Attention::Spec and Mlp::Spec, each after its norm.
  struct Spec {
    Norm::Spec attention_norm;
    Linear::Spec qkv;
    ops::Heads heads;
    std::optional<Attention::HeadNorms> head_norms;
    const Rotary* rotary = nullptr;
    int64_t window = 0;
    double attention_dropout = 0;
    Linear::Spec attention_out;

    Norm::Spec mlp_norm;
    Linear::Spec up;
    ops::ActivationKind activation;
    Linear::Spec down;
    double residual_dropout = 0;
    std::optional<Moe::Spec> moe;  ///< In place of `up`, `activation` and `down`.
    double clip_qkv = 0;
    bool pre_norms = true;  ///< If not, there is no `attention_norm` and no `mlp_norm`.
    std::optional<PostNorms> post_norms;
  };

  explicit DecoderBlock(const Spec& spec);

  Variable forward(ops::Context& context, const Batch& batch, const Variable& x) override;
  int64_t stage_input_width() const override { return attention_.width(); }
  std::string split_obstacle(int parts) const override;
  void split(const Slice& slice) override;

 private:
  Norm* attention_norm_;
  Attention& attention_;
  Norm* attention_post_norm_;
  Norm* mlp_norm_;
  FeedForward& mlp_;
  Norm* mlp_post_norm_;
  double residual_dropout_;
};

/// The loss of the context's objective or, without targets, the logits of the token that follows
/// the batch's last.
class LanguageHead final : public Unit {
 public:
  LanguageHead(const Norm::Spec& norm, const Linear::Spec& classifier)
      : norm_(add<Norm>(norm)),
        classifier_(add<Linear>(classifier)),
        classes_(classifier.out_features) {}

  Variable forward(ops::Context& context, const Batch& batch, const Variable& x) override;
  std::string split_obstacle(int parts) const override;
  void split(const Slice& slice) override;

 private:
  Norm& norm_;
  Linear& classifier_;
  int64_t classes_;
};

}  // namespace trainer::nn
