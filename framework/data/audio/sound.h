#pragma once

// Sound files, as one channel at the rate that a model wants. Faults are InputErrors that name the
// file. Any thread may call.

#include <filesystem>
#include <optional>
#include <vector>

namespace trainer::data::audio {

constexpr int64_t kLongestSeconds = 600;
constexpr int64_t kLowestRate = 1000;
constexpr int64_t kHighestRate = 1000000;

/// A file, or a part of one.
struct Sound {
  std::filesystem::path path;
  double offset_seconds = 0;
  std::optional<double> seconds;  ///< At most up to the file's end.
};

struct SoundSummary {
  int64_t samples;  ///< As many as `read_sound` gives.
  uint64_t probe;   ///< A hash of a few samples from the middle.
};

/// Reads little of the file.
SoundSummary inspect_sound(const Sound& sound, int64_t rate);

/// The mean of the channels, resampled.
std::vector<float> read_sound(const Sound& sound, int64_t rate);

/// To mean 0 and variance 1.
void standardize(std::vector<float>& samples);

}  // namespace trainer::data::audio
