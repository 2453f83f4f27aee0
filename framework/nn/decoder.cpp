#include "framework/nn/decoder.h"

#include <fmt/core.h>

#include "framework/ops/embedding.h"
#include "framework/ops/objective.h"
#include "framework/ops/primitives.h"
#include "framework/ops/tensor_parallel.h"
#include "kernels/api/small_float.h"

namespace trainer::nn {
namespace {

std::string too_few(int64_t count, std::string_view things, int parts) {
  return count < parts ? fmt::format("the model has only {} {}", count, things) : "";
}

/// `x` itself if there is no norm.
Variable through(const Norm* norm, ops::Context& context, Variable x,
                 ops::NormOutput output = ops::NormOutput::Stored) {
  return norm ? ops::norm(context, x, norm->layer(), output) : std::move(x);
}

}  // namespace

TokenStem::TokenStem(const Spec& spec)
    : tokens_(spec.tied ? *spec.tied : add_parameter({spec.tokens})),
      positions_(spec.positions ? &add_parameter({*spec.positions}) : nullptr),
      dropout_(spec.dropout),
      padding_id_(spec.padding_id),
      scale_(static_cast<float>(spec.scale)) {}

Variable TokenStem::forward(ops::Context& context, const Batch& batch, const Variable& /*x*/) {
  Weight* positions = positions_ && first_id_ == 0 ? &positions_->weight : nullptr;  // added once
  Variable term = ops::embedding(context, batch.at("tokens"), tokens_.weight, positions,
                                 padding_id_, first_id_);
  Variable sum = ops::leave_tensor_parallel(context, std::move(term));
  if (scale_ != 1) {
    sum = ops::scale(context, sum,
                     context.dtype == DType::BF16 ? widen(narrow<Bf16>(scale_)) : scale_);
  }
  return ops::dropout(context, std::move(sum), context.dropout("embedding", dropout_));
}

std::string TokenStem::split_obstacle(int parts) const {
  return too_few(tokens_.parts().front().shape[0], "tokens", parts);
}

void TokenStem::split(const Slice& slice) {
  first_id_ = slice.first_of(tokens_.parts().front().shape[0]);
  tokens_.split(0, slice);
  if (positions_) positions_->tensor_sharding = Parameter::TensorSharding::Partial;
}

DecoderBlock::DecoderBlock(const Spec& spec)
    : attention_norm_(spec.pre_norms ? &add<Norm>(spec.attention_norm) : nullptr),
      attention_(add<Attention>(Attention::Spec{spec.qkv, spec.heads, spec.head_norms, spec.rotary,
                                                spec.window, spec.attention_dropout,
                                                spec.attention_out, spec.clip_qkv})),
      attention_post_norm_(spec.post_norms ? &add<Norm>(spec.post_norms->attention) : nullptr),
      mlp_norm_(spec.pre_norms ? &add<Norm>(spec.mlp_norm) : nullptr),
      mlp_(spec.moe ? static_cast<FeedForward&>(add<Moe>(*spec.moe))
                    : add<Mlp>(Mlp::Spec{spec.up, spec.activation, spec.down})),
      mlp_post_norm_(spec.post_norms ? &add<Norm>(spec.post_norms->mlp) : nullptr),
      residual_dropout_(spec.residual_dropout) {}

Variable DecoderBlock::forward(ops::Context& context, const Batch& /*batch*/, const Variable& x) {
  const auto dropout_after = [&](const auto& branch) {
    return context.dropout(branch.output_name(), residual_dropout_);
  };
  Variable attended =
      attention_(context, through(attention_norm_, context, x, attention_.norm_output()));
  attended = through(attention_post_norm_, context, std::move(attended));
  ops::SumAndNorm h;
  if (mlp_norm_) {
    h = ops::add_norm(context, x, std::move(attended), dropout_after(attention_),
                      mlp_norm_->layer(), mlp_.norm_output());
  } else {
    h.sum = h.normalized = ops::add(context, x, std::move(attended), dropout_after(attention_));
  }
  Variable fed = through(mlp_post_norm_, context, mlp_(context, h.normalized));
  return ops::add(context, h.sum, std::move(fed), dropout_after(mlp_));
}

std::string DecoderBlock::split_obstacle(int parts) const {
  const std::string obstacle = attention_.split_obstacle(parts);
  return obstacle.empty() ? mlp_.split_obstacle(parts) : obstacle;
}

void DecoderBlock::split(const Slice& slice) {
  attention_.split(slice);
  mlp_.split(slice);
}

Variable LanguageHead::forward(ops::Context& context, const Batch& batch, const Variable& x) {
  const auto targets = batch.find("targets");
  if (targets != batch.end()) {
    context.objective->add_loss(context, ops::enter_tensor_parallel(context, norm_(context, x)),
                                classifier_.projection(), targets->second);
    return {};
  }
  Variable own = classifier_(context, norm_(context, {x.value.rows(x.value.shape()[0] - 1, 1)}));
  if (!context.ranks.group) return own;
  Tensor all = context.device.zeros(context.dtype, {1, classes_});
  context.device.launch(kernels::Convert{
      own.value.matrix(),
      all.matrix().col_range(classifier_.projection().first_output, own.value.count())});
  return ops::leave_tensor_parallel(context, {std::move(all)});
}

std::string LanguageHead::split_obstacle(int parts) const {
  return too_few(classes_, "tokens", parts);
}

void LanguageHead::split(const Slice& slice) { classifier_.make_column_parallel(slice); }

}  // namespace trainer::nn
