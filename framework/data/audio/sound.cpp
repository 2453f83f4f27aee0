#include "framework/data/audio/sound.h"

#include <algorithm>
#include <cmath>
#include <memory>
#include <mutex>
#include <numeric>

#include <sndfile.h>
#include <soxr.h>
#include <xxhash.h>

#include "framework/base/error.h"

namespace trainer::data::audio {
namespace {

class OpenSound {
 public:
  explicit OpenSound(const Sound& sound) : name_(sound.path.string()) {
    open(sound.path);
    check_is_complete(sound.path);
    if (info_.samplerate < kLowestRate || info_.samplerate > kHighestRate) {
      reject("{} has a sample rate of {} Hz; resample it to a rate from {} to {}", name_,
             info_.samplerate, kLowestRate, kHighestRate);
    }
    const auto rate = static_cast<double>(info_.samplerate);
    const auto all = static_cast<double>(info_.frames);
    const double first = std::round(sound.offset_seconds * rate);
    if (first > 0 && first >= all) {
      reject("{} is {:.2f} s long, so it ends before the offset of {} s; correct the offset", name_,
             all / rate, sound.offset_seconds);
    }
    // Manifests round their times.
    if (sound.seconds && sound.offset_seconds + *sound.seconds > all / rate + 0.5) {
      reject(
          "{} is {:.2f} s long, so it ends before {} s from the offset of {} s; correct the "
          "duration, or copy the file again",
          name_, all / rate, *sound.seconds, sound.offset_seconds);
    }
    const double count =
        std::min(all - first, sound.seconds ? std::round(*sound.seconds * rate) : all);
    if (count > kLongestSeconds * rate) {
      reject("{} gives a clip of {:.6g} s, and the most is {} s; cut it into shorter ones", name_,
             count / rate, kLongestSeconds);
    }
    first_ = static_cast<int64_t>(first);
    count_ = static_cast<int64_t>(count);
  }

  int64_t rate() const { return info_.samplerate; }
  int64_t count() const { return count_; }
  int64_t count_at(int64_t other_rate) const { return (count_ * other_rate + rate() / 2) / rate(); }

  /// Once only: some formats cannot seek backwards.
  std::vector<float> read(int64_t first, int64_t count) {
    if (first_ + first > 0 && sf_seek(file_.get(), first_ + first, SEEK_SET) < 0) fail_to_read();
    const int64_t channels = info_.channels;
    const int64_t block_frames = std::min(count, 65536 / channels);
    std::vector<float> block(block_frames * channels);
    std::vector<float> mono(count);
    for (int64_t done = 0; done < count; done += block_frames) {
      const int64_t frames = std::min(block_frames, count - done);
      if (sf_readf_float(file_.get(), block.data(), frames) != frames) fail_to_read();
      for (int64_t i = 0; i < frames; ++i) {
        const float* frame = &block[i * channels];
        mono[done + i] =
            std::accumulate(frame, frame + channels, 0.0F) / static_cast<float>(channels);
      }
    }
    // Far beyond any recording's scale, and far from overflowing the resampler.
    if (!std::all_of(mono.begin(), mono.end(), [](float x) { return std::fabs(x) < 1e12F; }))
      reject("{} has samples that are infinite or not numbers; make the file again", name_);
    return mono;
  }

 private:
  void open(const std::filesystem::path& path) {
    std::error_code error;
    if (!is_regular_file(path, error)) {
      reject("cannot read {}: {}; correct the path", name_,
             error ? error.message() : "it is not a file");
    }
    static std::mutex mutex;  // the reason for a failure is global
    const std::lock_guard lock(mutex);
    file_.reset(sf_open(path.c_str(), SFM_READ, &info_));
    if (!file_)
      reject("cannot read {} as audio: {} Save it as WAV or FLAC.", name_, sf_strerror(nullptr));
  }

  /// libsndfile takes a WAV file that was truncated for a shorter sound.
  void check_is_complete(const std::filesystem::path& path) const {
    // What writes to a pipe cannot know the length, and promises about 2 or 4 GiB.
    constexpr uint32_t kMinUnknownBytes = 0x7F000000;
    SF_CHUNK_INFO samples{.id = "data", .id_size = 4};
    const SF_CHUNK_ITERATOR* chunk = sf_get_chunk_iterator(file_.get(), &samples);
    if (!chunk || sf_get_chunk_size(chunk, &samples) != SF_ERR_NO_ERROR) return;
    if (samples.datalen < kMinUnknownBytes && samples.datalen > file_size(path)) fail_to_read();
  }

  [[noreturn]] void fail_to_read() const {
    reject("{} is corrupt or truncated: it lacks samples that its header promises; copy it again",
           name_);
  }

  std::string name_;
  SF_INFO info_{};
  std::unique_ptr<SNDFILE, int (*)(SNDFILE*)> file_{nullptr, sf_close};
  int64_t first_ = 0, count_ = 0;
};

}  // namespace

SoundSummary inspect_sound(const Sound& sound, int64_t rate) {
  OpenSound file(sound);
  const std::vector<float> some =
      file.read(file.count() / 2, std::min<int64_t>(file.count() / 2, 256));
  return {file.count_at(rate), XXH64(some.data(), some.size() * sizeof(float), 0)};
}

std::vector<float> read_sound(const Sound& sound, int64_t rate) {
  OpenSound file(sound);
  std::vector<float> original = file.read(0, file.count());
  if (file.rate() == rate) return original;
  std::vector<float> resampled(file.count_at(rate));
  if (resampled.empty()) return resampled;
  const soxr_quality_spec_t quality = soxr_quality_spec(SOXR_HQ, 0);
  if (const soxr_error_t error =
          soxr_oneshot(static_cast<double>(file.rate()), static_cast<double>(rate), 1,
                       original.data(), original.size(), nullptr, resampled.data(),
                       resampled.size(), nullptr, nullptr, &quality, nullptr)) {
    throw std::runtime_error(fmt::format("cannot resample {}: {}", sound.path.string(), error));
  }
  return resampled;
}

void standardize(std::vector<float>& samples) {
  const auto count = static_cast<double>(samples.size());
  const double mean = std::accumulate(samples.begin(), samples.end(), 0.0) / count;
  double squares = 0;
  for (const float sample : samples) squares += (sample - mean) * (sample - mean);
  const double scale = 1 / std::sqrt(squares / count + 1e-7);
  for (float& sample : samples) sample = static_cast<float>((sample - mean) * scale);
}

}  // namespace trainer::data::audio
