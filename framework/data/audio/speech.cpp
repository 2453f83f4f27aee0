#include "framework/data/audio/speech.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include <xxhash.h>

#include "framework/data/file_list.h"

namespace trainer::data::audio {
namespace {

double seconds_of(int64_t samples, const SpeechFormat& format) {
  return static_cast<double>(samples) / static_cast<double>(format.processor.rate());
}

/// CTC needs a blank between two equal labels.
int64_t frames_needed(const std::vector<int32_t>& labels) {
  int64_t frames = std::ssize(labels);
  for (size_t i = 1; i < labels.size(); ++i) frames += labels[i] == labels[i - 1] ? 1 : 0;
  return frames;
}

Clip check_clip(Utterance utterance, const SpeechFormat& format,
                std::optional<int64_t> max_frames) {
  Clip clip{.summary = check_sound(utterance, format)};
  utterance.blaming([&] {
    const int64_t frames = format.framing.frames_in(clip.summary.samples);
    const auto has = [&] {
      return fmt::format("{} has {} ({:.2f} s)", utterance.sound.path.string(), frames,
                         seconds_of(clip.summary.samples, format));
    };
    if (frames > max_frames.value_or(frames)) {
      reject("data.seq_len allows {} frames, but {}; cut the clip, or set data.seq_len=auto",
             *max_frames, has());
    }
    if (const auto& vocabulary = format.processor.vocabulary())
      clip.spelling = vocabulary->spell(utterance.text);
    if (const int64_t needed = frames_needed(clip.spelling.labels); needed > frames) {
      reject(
          "the transcript is too long for its audio: it takes {} frames, but {}; correct the "
          "line, or remove it",
          needed, has());
    }
  });
  clip.utterance = std::move(utterance);
  return clip;
}

std::string fingerprint_of(const std::vector<Clip>& clips) {
  uint64_t hash = 0;
  for (const Clip& clip : clips) {
    hash = XXH64(&clip.summary, sizeof clip.summary, hash);
    const std::span labels = clip.spelling.labels;
    hash = XXH64(labels.data(), labels.size_bytes(), hash);
  }
  return fmt::format("{} clips, {:016x}", clips.size(), hash);
}

void describe(const std::vector<Clip>& clips, std::string_view use, const SpeechFormat& format,
              std::vector<std::string>& notes) {
  if (clips.empty()) return;
  int64_t samples = 0;
  for (const Clip& clip : clips) samples += clip.summary.samples;
  notes.push_back(fmt::format("{}: {} clip{}, {:.2f} minutes of audio", use, clips.size(),
                              clips.size() == 1 ? "" : "s", seconds_of(samples, format) / 60));
  const auto has_unknown = [](const Clip& clip) { return !clip.spelling.first_unknown.empty(); };
  const auto first = std::find_if(clips.begin(), clips.end(), has_unknown);
  if (first == clips.end()) return;
  notes.push_back(fmt::format(
      "warning: characters that the vocabulary lacks count as {} in {} of them, first '{}' in {}; "
      "clean the transcripts, or set data.tokenizer=chars",
      format.processor.vocabulary()->marks().unknown,
      std::count_if(first, clips.end(), has_unknown), first->spelling.first_unknown,
      first->utterance.origin));
}

}  // namespace

std::vector<Field> Speech::fields() const {
  return {{kAudioField, DType::F32, {max_samples_}},
          {kLabelsField, DType::I32, {seq_len()}},
          {kLengthsField, DType::I32, {sizeof(ClipLengths) / sizeof(int32_t)}, true}};
}

int64_t Speech::weight(int64_t index) const {
  return format_.weighs_labels ? std::max<int64_t>(targets(index), 1) : 1;
}

void Speech::read(int64_t index, std::span<std::byte* const> out) const {
  const Utterance& utterance = clip(index).utterance;
  const std::vector<int32_t>& labels = clip(index).spelling.labels;
  utterance.blaming([&] {
    const std::vector<float> audio = format_.processor.input_values(utterance.sound);
    if (std::ssize(audio) != clip(index).summary.samples)
      reject("{} has changed since the job began; put it back", utterance.sound.path.string());
    write(audio, labels, {static_cast<int32_t>(audio.size()), static_cast<int32_t>(labels.size())},
          out);
  });
}

void Speech::read_padding(std::span<std::byte* const> out) const {
  write({}, {}, {static_cast<int32_t>(format_.framing.window), -1}, out);
}

void Speech::write(std::span<const float> audio, std::span<const int32_t> labels,
                   ClipLengths lengths, std::span<std::byte* const> out) const {
  const auto pad = []<class T>(std::span<const T> values, std::byte* field, int64_t length) {
    T* const first = reinterpret_cast<T*>(field);
    std::fill(std::copy(values.begin(), values.end(), first), first + length, T{});
  };
  pad(audio, out[0], max_samples_);
  pad(labels, out[1], seq_len());
  std::memcpy(out[2], &lengths, sizeof lengths);
}

Manifests::Manifests(const Options& options, bool for_training) {
  if (options.path.empty() && (for_training || options.val_path.empty()))
    reject("data.path is not set. Name a manifest, as in data.path=train.jsonl.");
  if (options.format != Format::Auto && options.format != Format::Jsonl)
    reject("data.format: speech is read from JSON Lines manifests; set it to auto");
  if (!options.weights.empty())
    reject("data.weights: manifests cannot be weighted; remove it, or list a manifest twice");
  if (!options.val_path.empty())
    validation = read_manifests("data.val_path", list_manifests("data.val_path", options.val_path),
                                options.work);
  if (!for_training && !validation.empty()) return;
  std::vector<std::filesystem::path> files = list_manifests("data.path", options.path);
  if (const auto note = leave_out_validation(files, options.path, options)) misreadings = {*note};
  train = read_manifests("data.path", files, options.work);
  if (!validation.empty() || (for_training && options.val_fraction == 0)) return;

  const auto clips = static_cast<double>(train.size());
  const int64_t held_out = options.val_fraction == 0
                               ? std::ssize(train)
                               : std::max<int64_t>(std::llround(clips * options.val_fraction), 1);
  std::move(train.end() - held_out, train.end(), std::back_inserter(validation));
  train.resize(for_training ? train.size() - held_out : 0);
  if (for_training && train.empty()) {
    reject("data.val_fraction={} leaves none of the {} clips to train on; lower it",
           options.val_fraction, clips);
  }
}

SoundSummary check_sound(const Utterance& utterance, const SpeechFormat& format) {
  return utterance.blaming([&] {
    const SoundSummary summary = inspect_sound(utterance.sound, format.processor.rate());
    if (summary.samples >= format.framing.window) return summary;
    reject("{} gives a clip of {:.3f} s, and the model needs {:.3f} s; leave it out",
           utterance.sound.path.string(), seconds_of(summary.samples, format),
           seconds_of(format.framing.window, format));
  });
}

Splits open_speech(Manifests manifests, const SpeechFormat& format, const Options& options) {
  const std::optional<int64_t> max_frames = options.seq_len;
  int64_t max_samples = max_frames ? format.framing.max_samples(*max_frames) : 0;
  const auto check = [&](std::vector<Utterance>& utterances) {
    std::vector<Clip> clips;
    for (Utterance& utterance : utterances) {
      options.work.tick();
      clips.push_back(check_clip(std::move(utterance), format, max_frames));
      max_samples = std::max(max_samples, clips.back().summary.samples);
    }
    return clips;
  };
  std::vector<Clip> train = check(manifests.train);
  std::vector<Clip> validation = check(manifests.validation);

  Splits splits{.fingerprint = fingerprint_of(train), .misreadings = manifests.misreadings};
  describe(train, "training", format, splits.notes);
  describe(validation, "validation", format, splits.notes);
  splits.train = std::make_shared<Speech>(std::move(train), format, max_samples);
  if (!validation.empty())
    splits.validation = std::make_shared<Speech>(std::move(validation), format, max_samples);
  return splits;
}

}  // namespace trainer::data::audio
