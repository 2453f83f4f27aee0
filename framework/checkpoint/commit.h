#pragma once

// Rank 0's part of a save: from an unlisted temporary folder to a step folder.

#include "framework/checkpoint/folders.h"
#include "framework/checkpoint/manifest.h"

namespace trainer::checkpoint {

/// A view takes 15 to 50 us a piece to write, and the ranks should not wait long for it.
constexpr int64_t kPiecesWorthWaitingFor = 20'000;

/// Makes a temporary folder and returns its new id.
std::string begin_temporary(const std::filesystem::path& checkpoints);

/// Adds the manifest and the view to a temporary that has its rank files, and makes it a step
/// folder at one stroke. Returns false if the view, of more than `patience` pieces, was left out.
bool commit_temporary(const std::filesystem::path& checkpoints, Manifest manifest,
                      int64_t patience = kPiecesWorthWaitingFor);

/// Whether a failure's message ends in that of a full disk, a quota or a limit on a file's size.
bool means_full_disk(std::string_view message);

}  // namespace trainer::checkpoint
