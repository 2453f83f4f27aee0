#include "framework/nn/decoder.h"

#include "framework/ops/embedding.h"

namespace trainer::nn {

TokenStem::TokenStem(const Spec& spec)
    : tokens_(spec.tied ? spec.tied->weight : add_parameter({spec.tokens}).weight),
      positions_(spec.positions ? &add_parameter({*spec.positions}).weight : nullptr),
      dropout_(spec.dropout),
      padding_id_(spec.padding_id) {}

Variable TokenStem::forward(ops::Context& context, const Batch& batch, const Variable& /*x*/) {
  return ops::dropout(context,
                      ops::embedding(context, batch.at("tokens"), tokens_, positions_, padding_id_),
                      context.dropout("embedding", dropout_));
}

DecoderBlock::DecoderBlock(const Spec& spec)
    : attention_norm_(add<Norm>(spec.attention_norm)),
      qkv_(add<Linear>(spec.qkv)),
      attention_out_(add<Linear>(spec.attention_out)),
      mlp_norm_(add<Norm>(spec.mlp_norm)),
      up_(add<Linear>(spec.up)),
      down_(add<Linear>(spec.down)),
      heads_(spec.heads),
      rotary_(spec.rotary),
      activation_(spec.activation),
      attention_dropout_(spec.attention_dropout),
      residual_dropout_(spec.residual_dropout) {}

Variable DecoderBlock::attend(ops::Context& context, const Variable& x) const {
  Variable qkv = qkv_(context, attention_norm_(context, x));
  if (rotary_) qkv = ops::rope(context, std::move(qkv), heads_, rotary_->table());
  const Dropout mask = context.dropout(qkv_.name(), attention_dropout_);
  return attention_out_(context, ops::attention(context, qkv, heads_, mask));
}

Variable DecoderBlock::forward(ops::Context& context, const Batch& /*batch*/, const Variable& x) {
  const auto mask_after = [&](const Linear& layer) {
    return context.dropout(layer.name(), residual_dropout_);
  };
  const auto [stream, normalized] =
      ops::add_norm(context, x, attend(context, x), mask_after(attention_out_), mlp_norm_.layer());
  const Variable hidden = ops::activation(context, up_(context, normalized), activation_);
  return ops::add(context, stream, down_(context, hidden), mask_after(down_));
}

Variable LanguageHead::forward(ops::Context& context, const Batch& batch, const Variable& x) {
  const auto targets = batch.find("targets");
  if (targets == batch.end()) {
    return classifier_(context, norm_(context, {x.value.rows(x.value.shape()[0] - 1, 1)}));
  }
  ops::linear_cross_entropy(context, norm_(context, x), classifier_.projection(), targets->second);
  return {};
}

}  // namespace trainer::nn
