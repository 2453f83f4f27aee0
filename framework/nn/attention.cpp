#include "framework/nn/attention.h"

#include <fmt/core.h>

#include "framework/ops/head_norm.h"
#include "framework/ops/rope.h"

namespace trainer::nn {

Attention::Attention(const Spec& spec)
    : qkv_(add<Linear>(spec.qkv)),
      query_norm_(spec.head_norms ? &add<Norm>(spec.head_norms->queries) : nullptr),
      key_norm_(spec.head_norms ? &add<Norm>(spec.head_norms->keys) : nullptr),
      out_(add<Linear>(spec.out)),
      heads_(spec.heads),
      rotary_(spec.rotary),
      window_(spec.window),
      dropout_(spec.dropout),
      norms_span_heads_(spec.head_norms && spec.head_norms->span_heads),
      clip_qkv_(static_cast<float>(spec.clip_qkv)) {}

Variable Attention::operator()(ops::Context& context, Variable x) const {
  Variable qkv = qkv_(context, std::move(x));
  if (query_norm_) {
    const auto normalize = norms_span_heads_ ? ops::norm_across_heads : ops::norm_heads;
    qkv = normalize(context, std::move(qkv), heads_, query_norm_->layer(), key_norm_->layer());
  }
  if (clip_qkv_ > 0) qkv = ops::activation(context, qkv, ops::ActivationKind::Clamp, clip_qkv_);
  if (rotary_) qkv = ops::rope(context, std::move(qkv), heads_, rotary_->tables());
  if (context.cache)
    return out_(context, ops::cached_attention(context, qkv, heads_, window_, qkv_.name()));
  Dropout mask = context.dropout(qkv_.name(), dropout_);
  mask.first_position = static_cast<uint32_t>(first_head_ * context.seq_len);
  return out_(context, ops::attention(context, qkv, heads_, mask, {.window = window_}));
}

std::string Attention::split_obstacle(int parts) const {
  if (heads_.key_value % parts == 0) return {};
  return fmt::format("it does not divide the model's {} key and value heads", heads_.key_value);
}

void Attention::split(const Slice& slice) {
  first_head_ = slice.first_of(heads_.query);
  heads_.query /= slice.parts;
  heads_.key_value /= slice.parts;
  qkv_.make_column_parallel(slice);
  for (Norm* norm : {query_norm_, key_norm_}) {
    if (!norm) continue;
    Parameter& weight = *norm->parameters().front();
    if (norms_span_heads_) {
      weight.split(0, slice);
    } else {
      weight.tensor_sharding = Parameter::TensorSharding::Partial;
    }
  }
  out_.make_row_parallel(slice);
}

}  // namespace trainer::nn
