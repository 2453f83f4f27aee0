#pragma once

#include "framework/checkpoint/reader.h"
#include "framework/engine/runtime.h"
#include "framework/engine/settings.h"
#include "framework/pretrained/pretrained.h"
#include "framework/transforms/transforms.h"

namespace trainer::engine {

/// How far training has come. It counts samples too, so the batch size may change.
struct Cursor {
  int64_t step = 0;
  int64_t samples = 0;
};

/// Where a job's weights come from: a checkpoint, a Transformers model or, with neither, the seed.
struct Origin {
  /// model.pretrained, as an absolute path or a hub id.
  std::optional<std::string> pretrained_name;
  std::shared_ptr<Pretrained> pretrained;

  std::shared_ptr<checkpoint::Reader> checkpoint;
  std::filesystem::path checkpoint_folder;
  bool may_fall_back = false;  ///< To an older checkpoint, as the user did not name this one.

  /// Whether the job takes all of the checkpoint's state, and not only its weights.
  bool resuming = false;
  Cursor cursor;
  bool continues_run = false;    ///< Whether the checkpoint is of the run in the job's folder.
  std::string unlogged_metrics;  ///< Lines that its job could not write to metrics.jsonl.

  /// Whether it resumes a checkpoint of release 0.1, which read data by other rules.
  bool resumes_older_rules() const {
    return resuming && !checkpoint->scalars().counters.contains("data_rules");
  }
  /// The checkpoint, as transforms see it.
  transforms::Saved saved() const;
};

/// What a mode asks of its origin.
struct OriginRules {
  bool trains = false;  ///< So it must not bury the folder's later checkpoints.
  bool needs_weights = false;
  bool may_fall_back = true;
};

/// Collective. A simulated job resumes nothing.
Origin find_origin(const Runtime& runtime, const Settings& settings, const OriginRules& rules);

/// The checkpoint that was being read has been removed, or is corrupt, and another may serve.
struct TryAnotherCheckpoint {
  std::optional<std::filesystem::path> corrupt;
};

/// Runs `work`, which reads the origin's checkpoint, and throws TryAnotherCheckpoint if it should.
void reading_checkpoint(const Runtime& runtime, const Origin& origin,
                        const std::function<void()>& work);

}  // namespace trainer::engine
