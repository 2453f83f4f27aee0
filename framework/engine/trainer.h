#pragma once

#include "framework/engine/checkpointing.h"
#include "framework/telemetry/callback.h"

namespace trainer::engine {

struct Outcome {
  enum class Ending : uint8_t { Reached, Signalled, OutOfTime };

  Ending ending = Ending::Reached;
  Cursor cursor;
  std::vector<SaveTimes> saves;
  bool saved_preparation = false;  ///< It stopped before its first step, but with work to keep.
};

/// Trains a loaded model up to the job's last step, with its validations, metrics and checkpoints,
/// in the run's open folder. After a failure, it saves what is sound before it throws. Collective.
Outcome run_training(const Runtime& runtime, const Origin& origin, const Resolved& spec,
                     ShardedModel& model, Scalars run,
                     std::span<telemetry::Callback* const> callbacks);

/// Whether the evaluation of the step from which the job resumes is still to be made. Collective.
bool owes_validation(const Runtime& runtime, const Origin& origin, const Resolved& spec);

}  // namespace trainer::engine
