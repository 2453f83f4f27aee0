#include "recipes/wav2vec2/model.h"

#include <cmath>

#include "framework/data/audio/speech.h"
#include "framework/nn/layers.h"
#include "framework/ops/convolution.h"
#include "framework/ops/elementwise.h"
#include "recipes/wav2vec2/masks.h"

namespace trainer::recipes::wav2vec2 {
namespace {

using data::audio::ClipLengths;
using Precision = nn::Parameter::Precision;

constexpr double kConvolutionNormEps = 1e-5;  // whatever layer_norm_eps is

/// A plan has no values, and takes every clip to be the longest.
std::vector<ClipLengths> lengths_of(const ops::Context& context, const nn::Batch& batch) {
  const Shape& room = batch.at(data::audio::kAudioField).shape();
  if (!context.device.info().has_memory)
    return {static_cast<size_t>(room[0]), ClipLengths{static_cast<int32_t>(room[1]), 0}};
  const auto* first = batch.at(data::audio::kLengthsField).data<ClipLengths>();
  return {first, first + room[0]};
}

Variable gelu(ops::Context& context, const Variable& x) {
  return ops::activation(context, x, ops::ActivationKind::GeluErf);
}

/// What the units have in common.
class SpeechUnit : public nn::Unit {
 protected:
  explicit SpeechUnit(Config config) : config_(std::move(config)) {}

  const Config& config() const { return config_; }

  ops::Clips clips_of(const ops::Context& context, const nn::Batch& batch) const {
    std::vector<int64_t> frames;
    for (const ClipLengths clip : lengths_of(context, batch))
      frames.push_back(config_.framing().frames_in(clip.samples));
    return ops::pack_clips(frames);
  }

  nn::Norm& add_norm(const std::string& name, int64_t width, std::optional<double> eps = {}) {
    return add<nn::Norm>(nn::Norm::Spec{name, ops::NormKind::Layer, width,
                                        eps.value_or(config_.layer_norm_eps), true});
  }
  nn::Linear::Spec linear(const std::string& name, int64_t in, int64_t out) const {
    return {.name = name,
            .in_features = in,
            .out_features = out,
            .bias = true,
            .init = InitRule::normal(config_.initializer_range)};
  }
  Weight* add_weight(nn::NamedTensor tensor, Precision precision = Precision::Activations) {
    return &add_parameter({std::move(tensor)}, precision).weight;
  }

 private:
  Config config_;
};

/// From the waveform to frames. It is frozen, so it runs a clip at a time and keeps nothing.
class FeatureEncoder final : public SpeechUnit {
 public:
  explicit FeatureEncoder(const Config& config) : SpeechUnit(config) {
    for (size_t index = 0; index < config.conv_dim.size(); ++index) {
      const std::string name = fmt::format("wav2vec2.feature_extractor.conv_layers.{}.", index);
      const int64_t in = index == 0 ? 1 : config.conv_dim[index - 1];
      const int64_t out = config.conv_dim[index];
      const int64_t taps = config.conv_kernel[index];
      const InitRule init = InitRule::normal(std::sqrt(2.0 / static_cast<double>(in * taps)));
      Layer& layer =
          layers_.emplace_back(Layer{add_weight({name + "conv.weight", {out, in, taps}, init})});
      if (config.conv_bias) layer.bias = add_weight({name + "conv.bias", {out}});
      if (index == 0 || config.feat_extract_norm == ConvolutionNorm::Layer)
        layer.norm = &add_norm(name + "layer_norm", out, kConvolutionNormEps);
    }
    for (nn::Parameter* parameter : parameters()) parameter->weight.trainable = false;
  }

  Variable forward(ops::Context& context, const nn::Batch& batch, const Variable& /*x*/) override {
    ops::Context untaped = context;
    untaped.tape = nullptr;
    std::vector<ops::FrozenConvolution> convolutions;
    convolutions.reserve(layers_.size());
    for (size_t i = 0; i < layers_.size(); ++i)
      convolutions.emplace_back(untaped, *layers_[i].weight, layers_[i].bias,
                                config().conv_stride[i]);

    const std::vector<ClipLengths> lengths = lengths_of(context, batch);
    const ops::Clips clips = clips_of(context, batch);
    Tensor frames = context.activation(ops::rows_of(clips), config().conv_dim.back());
    for (int64_t clip = 0; clip < std::ssize(clips); ++clip) {
      Tensor x =
          batch.at(data::audio::kAudioField).rows(clip, 1).view(0, {lengths[clip].samples, 1});
      for (size_t i = 0; i < layers_.size(); ++i) {
        x = convolutions[i](untaped, x);
        if (layers_[i].norm) x = normalize(untaped, x, layers_[i].norm->layer());
        context.device.launch(
            kernels::Activation{ops::ActivationKind::GeluErf, x.matrix(), x.matrix()});
      }
      context.device.launch(kernels::Convert{
          x.matrix(), frames.matrix().row_range(clips[clip].first, clips[clip].count)});
    }
    return context.variable(std::move(frames));
  }
  bool backward_reads_weights() const override { return false; }

 private:
  struct Layer {
    Weight* weight;
    Weight* bias = nullptr;
    const nn::Norm* norm = nullptr;
  };

  Tensor normalize(ops::Context& context, Tensor x, const ops::Normalization& norm) const {
    if (config().feat_extract_norm == ConvolutionNorm::Layer)
      return ops::norm(context, {x}, norm).value;
    ops::normalize_channels(context, x, *norm.weight, *norm.bias, norm.eps);
    return x;
  }

  std::vector<Layer> layers_;
};

/// Projects the frames, masks some, and tells them their places.
class Stem final : public SpeechUnit {
 public:
  Stem(const Config& config, bool has_mask_embedding)
      : SpeechUnit(config),
        feature_norm_(add_norm("wav2vec2.feature_projection.layer_norm", config.conv_dim.back())),
        projection_(add<nn::Linear>(linear("wav2vec2.feature_projection.projection",
                                           config.conv_dim.back(), config.hidden_size))) {
    const int64_t width = config.hidden_size;
    if (has_mask_embedding) {
      // With the mean and the deviation of Transformers' uniform draw.
      mask_embedding_ = add_weight({"wav2vec2.masked_spec_embed", {width}, {0.5F, 0.2887F}, true});
    }
    const std::string name = "wav2vec2.encoder.pos_conv_embed.conv";
    const int64_t taps = config.num_conv_pos_embeddings;
    const int64_t group = width / config.num_conv_pos_embedding_groups;
    const double deviation = 2 / std::sqrt(taps * width);
    const auto length = static_cast<float>(deviation * std::sqrt(width * group));
    positions_ = {
        add_weight({name + std::string(kLengthSuffix), {1, 1, taps}, InitRule::constant(length)},
                   Precision::Full),
        add_weight({name + std::string(kDirectionSuffix),
                    {width, group, taps},
                    InitRule::normal(deviation)},
                   Precision::Full),
        add_weight({name + ".bias", {width}})};
    if (!config.do_stable_layer_norm) norm_ = &add_norm("wav2vec2.encoder.layer_norm", width);
  }

  Variable forward(ops::Context& context, const nn::Batch& batch, const Variable& frames) override {
    const ops::Clips clips = clips_of(context, batch);
    Variable x = ops::clip_dropout(context, projection_(context, feature_norm_(context, frames)),
                                   clips, context.dropout("features", config().feat_proj_dropout));
    if (context.training() && config().apply_spec_augment) x = mask(context, std::move(x), clips);
    x = ops::add(context, x, gelu(context, ops::clip_convolution(context, x, clips, positions_)),
                 {});
    if (norm_) x = (*norm_)(context, x);
    return ops::clip_dropout(context, std::move(x), clips,
                             context.dropout("positions", config().hidden_dropout));
  }

 private:
  Variable mask(ops::Context& context, Variable x, const ops::Clips& clips) const {
    const MaskRule time{"mask_time", config().mask_time_prob, config().mask_time_length,
                        config().mask_time_min_masks};
    const MaskRule feature{"mask_feature", config().mask_feature_prob, config().mask_feature_length,
                           config().mask_feature_min_masks};
    std::vector<ops::Range> rows;
    std::vector<ops::Patch> patches;
    for (int64_t clip = 0; clip < std::ssize(clips); ++clip) {
      for (const ops::Range run : time.draw(context, clip, clips[clip].count))
        rows.push_back({clips[clip].first + run.first, run.count});
      for (const ops::Range run : feature.draw(context, clip, config().hidden_size))
        patches.push_back({clips[clip], run});
    }
    if (time.share > 0)
      x = ops::replace_rows(context, std::move(x), std::move(rows), *mask_embedding_);
    if (feature.share > 0) x = ops::clear_patches(context, std::move(x), patches);
    return x;
  }

  nn::Norm& feature_norm_;
  nn::Linear& projection_;
  Weight* mask_embedding_ = nullptr;
  ops::NormedConvolution positions_{};
  nn::Norm* norm_ = nullptr;
};

class Block final : public SpeechUnit {
 public:
  Block(const Config& config, const std::string& name)
      : SpeechUnit(config),
        name_(name),
        qkv_(add<nn::Linear>(fused_qkv(name + ".attention."))),
        qkv_bias_(add_parameter(biases_of(qkv_)).weight),
        attention_out_(add<nn::Linear>(
            linear(name + ".attention.out_proj", config.hidden_size, config.hidden_size))),
        attention_norm_(add_norm(name + ".layer_norm", config.hidden_size)),
        up_(add<nn::Linear>(linear(name + ".feed_forward.intermediate_dense", config.hidden_size,
                                   config.intermediate_size))),
        down_(add<nn::Linear>(linear(name + ".feed_forward.output_dense", config.intermediate_size,
                                     config.hidden_size))),
        mlp_norm_(add_norm(name + ".final_layer_norm", config.hidden_size)) {}

  Variable forward(ops::Context& context, const nn::Batch& batch, const Variable& x) override {
    if (skips_block(context, name_, config().layerdrop)) return x;
    const ops::Clips clips = clips_of(context, batch);
    if (config().do_stable_layer_norm) {
      const auto [stream, normalized] = ops::add_norm(
          context, x, attend(context, attention_norm_(context, x), clips), {}, mlp_norm_.layer());
      return ops::add(context, stream, feed_forward(context, normalized, clips), {});
    }
    const Variable y =
        ops::add_norm(context, x, attend(context, x, clips), {}, attention_norm_.layer())
            .normalized;
    return ops::add_norm(context, y, feed_forward(context, y, clips), {}, mlp_norm_.layer())
        .normalized;
  }

 private:
  nn::Linear::Spec fused_qkv(const std::string& prefix) const {
    nn::Linear::Spec spec = linear(prefix + "qkv_proj", config().hidden_size, 0);
    spec.bias = false;  // the published keys' would make scores of 18,000 out of 100
    for (const char* part : {"q_proj", "k_proj", "v_proj"})
      spec.fused.push_back({prefix + part, config().hidden_size});
    return spec;
  }

  std::vector<nn::NamedTensor> biases_of(const nn::Linear& fused) const {
    std::vector<nn::NamedTensor> biases;
    for (const std::string& name : fused.layer_names())
      biases.push_back({name + ".bias", {config().hidden_size}});
    return biases;
  }

  Variable attend(ops::Context& context, const Variable& x, const ops::Clips& clips) const {
    const int64_t count = config().num_attention_heads;
    const ops::Heads heads{count, count, config().hidden_size / count};
    const Variable mixed = ops::clip_attention(
        context, ops::add_attention_bias(context, qkv_(context, x), heads, qkv_bias_), clips, heads,
        context.dropout(qkv_.name(), config().attention_dropout));
    return ops::clip_dropout(context, attention_out_(context, mixed), clips,
                             context.dropout(attention_out_.name(), config().hidden_dropout));
  }

  Variable feed_forward(ops::Context& context, const Variable& x, const ops::Clips& clips) const {
    const Variable hidden =
        ops::clip_dropout(context, gelu(context, up_(context, x)), clips,
                          context.dropout(up_.name(), config().activation_dropout));
    return ops::clip_dropout(context, down_(context, hidden), clips,
                             context.dropout(down_.name(), config().hidden_dropout));
  }

  std::string name_;
  nn::Linear& qkv_;
  Weight& qkv_bias_;
  nn::Linear& attention_out_;
  nn::Norm& attention_norm_;
  nn::Linear& up_;
  nn::Linear& down_;
  nn::Norm& mlp_norm_;
};

class CtcHead final : public SpeechUnit {
 public:
  CtcHead(const Config& config, bool is_new)
      : SpeechUnit(config),
        norm_(config.do_stable_layer_norm
                  ? &add_norm("wav2vec2.encoder.layer_norm", config.hidden_size)
                  : nullptr),
        classifier_(add<nn::Linear>(classifier(is_new))) {}

  Variable forward(ops::Context& context, const nn::Batch& batch, const Variable& x) override {
    const ops::Clips clips = clips_of(context, batch);
    Variable logits =
        classifier_(context, ops::clip_dropout(context, norm_ ? (*norm_)(context, x) : x, clips,
                                               context.dropout("head", config().final_dropout)));
    const auto labels = batch.find(data::audio::kLabelsField);
    if (labels == batch.end()) return logits;

    const bool by_label = config().ctc_loss_reduction == Reduction::Mean;
    std::vector<ops::Transcript> transcripts;
    for (const ClipLengths clip : lengths_of(context, batch)) {
      const double weight = by_label ? 1.0 / std::max(clip.labels, 1) : 1.0;
      transcripts.push_back(clip.labels < 0 ? ops::Transcript{0, 0}
                                            : ops::Transcript{clip.labels, weight});
    }
    ops::ctc_loss(context, logits, clips, labels->second, transcripts,
                  static_cast<int32_t>(config().pad_token_id));
    return context.training() ? Variable() : logits;
  }

 private:
  nn::Linear::Spec classifier(bool is_new) const {
    nn::Linear::Spec spec = linear("lm_head", config().hidden_size, config().vocab_size.value());
    spec.optional = is_new;
    return spec;
  }

  nn::Norm* norm_;
  nn::Linear& classifier_;
};

class Model final : public nn::Model {
 public:
  Model(const Config& config, Variant variant) {
    add_unit<FeatureEncoder>(config);
    add_unit<Stem>(config, variant.has_mask_embedding);
    for (int64_t layer = 0; layer < config.num_hidden_layers; ++layer)
      add_unit<Block>(config, fmt::format("wav2vec2.encoder.layers.{}", layer));
    add_unit<CtcHead>(config, variant.has_new_head);
  }
};

}  // namespace

std::unique_ptr<nn::Model> make_model(const Config& config, Variant variant) {
  return std::make_unique<Model>(config, variant);
}

}  // namespace trainer::recipes::wav2vec2
