#pragma once

// Rank 0's part of a save: from an unlisted draft folder to a step folder.

#include "framework/checkpoint/manifest.h"

namespace trainer::checkpoint {

/// A view takes about 50 us a piece to write, and the commit should not wait long for it.
constexpr int64_t kPiecesWorthWaitingFor = 100'000;

/// Where the rank files of checkpoint `id` are written.
std::filesystem::path draft_folder(const std::filesystem::path& checkpoints, const std::string& id);

/// Removes what killed saves left, makes a draft folder and returns its new id.
std::string begin_draft(const std::filesystem::path& checkpoints);

/// Adds the manifest and the view to a draft that has its rank files, and makes it a step folder at
/// one stroke. A view of more than `patience` pieces is added after that.
void commit_draft(const std::filesystem::path& checkpoints, Manifest manifest,
                  int64_t patience = kPiecesWorthWaitingFor);

/// Discards all but the newest `keep` checkpoints up to `step`, for `sweep` to remove. Later ones
/// may be damaged or of another history, so they neither count nor go.
void retain(const std::filesystem::path& checkpoints, int64_t step, int64_t keep);

/// Removes drafts and discarded checkpoints. What resists is left for the next time.
void sweep(const std::filesystem::path& checkpoints);

}  // namespace trainer::checkpoint
