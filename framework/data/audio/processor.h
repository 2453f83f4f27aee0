#pragma once

#include <functional>

#include "framework/data/audio/manifest.h"
#include "framework/data/audio/vocabulary.h"

namespace trainer::data::audio {

/// A speech model's feature extractor and tokenizer, as in Transformers' Wav2Vec2Processor.
class Processor {
 public:
  using Files = std::map<std::string, std::string>;
  using ReadFile = std::function<std::optional<std::string>(const std::string& name)>;

  /// Takes normalized audio at 16 kHz, and has no vocabulary.
  Processor();
  /// From a pretrained model's files, any of which may be absent. `folder` is for messages.
  Processor(const ReadFile& read, const std::string& folder);

  static Processor restore(const std::string& saved);
  std::string serialize() const;
  /// As Transformers loads them.
  const Files& files() const { return files_; }

  /// Takes the vocabulary of a vocab.json in place of its own.
  void read_vocabulary(const std::filesystem::path& path);
  /// Or one of the letters that these transcripts use.
  void learn_vocabulary(std::span<const Utterance> utterances);

  const std::optional<Vocabulary>& vocabulary() const { return vocabulary_; }
  /// Whether transcripts are to be shown in lower case.
  bool lowers_case() const { return lowers_case_; }
  int64_t rate() const { return rate_; }
  /// The model's input.
  std::vector<float> input_values(const Sound& sound) const;

 private:
  void set_feature_extractor(const std::string& settings, const std::string& source);
  void set_tokenizer(const std::string& tokens, const std::string& settings,
                     const std::string& source);

  Files files_;
  int64_t rate_ = 0;
  bool standardizes_ = false, lowers_case_ = false;
  std::optional<Vocabulary> vocabulary_;
};

}  // namespace trainer::data::audio
