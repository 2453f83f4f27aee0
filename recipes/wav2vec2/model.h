#pragma once

#include "framework/nn/module.h"
#include "recipes/wav2vec2/config.h"

namespace trainer::recipes::wav2vec2 {

// Weight norm's two tensors, after the positional convolution's name.
constexpr std::string_view kLengthSuffix = ".parametrizations.weight.original0";
constexpr std::string_view kDirectionSuffix = ".parametrizations.weight.original1";

struct Variant {
  bool has_new_head = false;
  /// Transformers' model has it only while it masks. Ours keeps it, so that masking can be changed.
  bool has_mask_embedding = true;
};

/// Wav2Vec2ForCTC, for batches with the fields of data::audio::Speech. Outside training it also
/// gives its logits: a row for each frame, clip after clip.
std::unique_ptr<nn::Model> make_model(const Config& config, Variant variant);

}  // namespace trainer::recipes::wav2vec2
