#pragma once

// The files of a run's frozen tensors. They are written once, and each later step folder has hard
// links to them, so every folder is complete and any of them can be removed.

#include <span>

#include "framework/checkpoint/manifest.h"
#include "framework/tensor/state.h"

namespace trainer::checkpoint {

/// The manifest of the checkpoint in `folder`, if it is readable and its frozen tensors have the
/// names, shapes and types of the frozen pieces. How they are split does not matter.
std::optional<Manifest> find_frozen(const std::filesystem::path& folder,
                                    std::span<const Piece> pieces);

/// Links the frozen files of `manifest` from one folder into another. Returns false, and leaves
/// none there, if a file is missing or its structure is corrupt, or if links cannot be made.
bool link_frozen(const Manifest& manifest, const std::filesystem::path& from,
                 const std::filesystem::path& to);

/// Lists the frozen files and tensors of `from` in `to`, after its own.
void append_frozen(const Manifest& from, Manifest& to);

/// Whether the file system of this folder of checkpoints has hard links.
bool has_hard_links(const std::filesystem::path& checkpoints);

}  // namespace trainer::checkpoint
