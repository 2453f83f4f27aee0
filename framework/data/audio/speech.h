#pragma once

// Transcribed clips as samples.

#include "framework/data/audio/framing.h"
#include "framework/data/audio/processor.h"
#include "framework/data/dataset.h"
#include "framework/data/options.h"

namespace trainer::data::audio {

// A sample's fields.
constexpr const char* kAudioField = "audio";      ///< F32, and zeros after the clip.
constexpr const char* kLabelsField = "labels";    ///< I32, padded to one for each frame.
constexpr const char* kLengthsField = "lengths";  ///< A ClipLengths, on the host.

struct ClipLengths {
  int32_t samples;
  int32_t labels;  ///< Negative for a sample that only pads a batch, which is one frame of silence.
};

struct Clip {
  Utterance utterance;
  SoundSummary summary;
  Vocabulary::Spelling spelling;
};

struct SpeechFormat {
  Processor processor;
  Framing framing;
  bool weighs_labels;  ///< Whether each label is a term of the loss, and not each clip.
};

class Speech final : public Dataset {
 public:
  /// Every sample is padded to `max_samples` of audio.
  Speech(std::vector<Clip> clips, SpeechFormat format, int64_t max_samples)
      : clips_(std::move(clips)), format_(std::move(format)), max_samples_(max_samples) {}

  const Clip& clip(int64_t index) const { return clips_.at(index); }

  int64_t size() const override { return std::max<int64_t>(std::ssize(clips_), 1); }
  std::vector<Field> fields() const override;
  int64_t seq_len() const override { return format_.framing.frames_in(max_samples_); }
  int64_t length(int64_t index) const override {
    return format_.framing.frames_in(clip(index).summary.samples);
  }
  int64_t weight(int64_t index) const override;
  int64_t targets(int64_t index) const override { return std::ssize(clip(index).spelling.labels); }
  void read(int64_t index, std::span<std::byte* const> out) const override;
  void read_padding(std::span<std::byte* const> out) const override;

 private:
  void write(std::span<const float> audio, std::span<const int32_t> labels, ClipLengths lengths,
             std::span<std::byte* const> out) const;

  std::vector<Clip> clips_;  // none, if this only tells the samples' shapes
  SpeechFormat format_;
  int64_t max_samples_;
};

/// What the data options name, before any sound file is opened.
struct Manifests {
  Manifests() = default;
  /// Unless `for_training`, only what is evaluated is read.
  Manifests(const Options& options, bool for_training);

  std::vector<Utterance> train, validation;
  std::vector<std::string> misreadings;  ///< As in Splits.
};

/// Rejects a sound that cannot be read, or makes no frame.
SoundSummary check_sound(const Utterance& utterance, const SpeechFormat& format);

/// Checks every clip, against options.seq_len too. With no vocabulary, clips get no labels.
Splits open_speech(Manifests manifests, const SpeechFormat& format, const Options& options);

}  // namespace trainer::data::audio
