#pragma once

#include <map>

#include "framework/recipe/task.h"
#include "recipes/wav2vec2/config.h"

namespace trainer::recipes::wav2vec2 {

constexpr const char* kArchitecture = "Wav2Vec2ForCTC";

/// Speech recognition with the CTC loss: manifests of clips, error rates and transcription.
class CtcTask : public Task {
 public:
  /// Whether the pretrained files have no head that fits the vocabulary.
  virtual bool has_new_head() const = 0;
  /// The preprocessor's, for an export.
  virtual std::map<std::string, std::string> files() const = 0;
};

/// The vocabulary settles the classes of `config`, which must outlive the task.
std::unique_ptr<CtcTask> make_ctc_task(Config& config);

}  // namespace trainer::recipes::wav2vec2
