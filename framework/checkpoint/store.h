#pragma once

// The checkpoints of one run: a folder of step-NNNNNNNN folders.

#include <filesystem>
#include <vector>

namespace trainer::checkpoint {

struct Entry {
  int64_t step;
  std::filesystem::path folder;
};

std::filesystem::path step_folder(const std::filesystem::path& checkpoints, int64_t step);

/// The committed checkpoints, oldest first; none if `checkpoints` does not exist.
std::vector<Entry> list(const std::filesystem::path& checkpoints);

/// Whether this is a step folder, whole or not.
bool is_checkpoint(const std::filesystem::path& folder);

/// Renames a damaged checkpoint so that it is kept, but neither listed nor overwritten.
/// Returns its new path.
std::filesystem::path set_aside(const std::filesystem::path& folder);

}  // namespace trainer::checkpoint
