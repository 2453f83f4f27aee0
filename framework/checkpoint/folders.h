#pragma once

// Moving and removing checkpoints. Whenever the process dies, what is listed is complete. Files
// that a save did not write are never removed, and no folder needs to be renamable.

#include <filesystem>
#include <string>

#include "framework/io/descriptor.h"

namespace trainer::checkpoint {

/// Where the rank files of checkpoint `id` are written.
std::filesystem::path temporary_folder(const std::filesystem::path& checkpoints,
                                       const std::string& id);

/// `to` is absent, or a folder that is no checkpoint.
void move_checkpoint(const std::filesystem::path& from, const std::filesystem::path& to);

/// Renames a corrupt checkpoint so that it is kept, but neither listed nor overwritten.
/// Returns its new path.
std::filesystem::path set_aside(const std::filesystem::path& folder);

/// What became of a checkpoint that retention no longer keeps.
struct Removal {
  enum class Outcome : uint8_t { Removed, InUse, Left };

  int64_t step;
  Outcome outcome;
  std::string reason;  ///< Why it was left.
};

/// Removes a step, unless a reader has pinned it or another run than `run_id` saved it.
Removal remove_step(const std::filesystem::path& checkpoints, int64_t step,
                    const std::string& run_id);

/// Removes an unlisted folder. What resists is left for `sweep`.
void remove_temporary(const std::filesystem::path& temporary);

/// Removes what killed saves and removals left.
void sweep(const std::filesystem::path& checkpoints);

/// While this lives, retention leaves the checkpoint alone, wherever flock works.
class Pin {
 public:
  explicit Pin(const std::filesystem::path& folder);

 private:
  Descriptor descriptor_;
};

}  // namespace trainer::checkpoint
