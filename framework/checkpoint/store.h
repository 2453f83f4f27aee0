#pragma once

// The checkpoints of one run: a folder of step-NNNNNNNN folders.

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace trainer::checkpoint {

/// Begins the name of a temporary folder, and of a marker.
constexpr std::string_view kPartialPrefix = ".partial-";
/// Files that exist only while a view is built, or a disk is tried.
constexpr std::string_view kScratchPrefix = ".scratch-";

struct Entry {
  int64_t step;
  std::filesystem::path folder;
};

std::filesystem::path step_folder(const std::filesystem::path& checkpoints, int64_t step);
/// The step that a folder is named after.
std::optional<int64_t> step_of(const std::filesystem::path& folder);

/// While this file exists beside a step folder, the folder is being filled or emptied, and is no
/// checkpoint.
std::filesystem::path marker_of(const std::filesystem::path& folder);

/// Whether a save writes files of this name.
bool is_checkpoint_file(const std::filesystem::path& file);

/// The committed checkpoints, oldest first; none if `checkpoints` does not exist.
std::vector<Entry> list(const std::filesystem::path& checkpoints);

/// Whether this is a step folder, valid or not.
bool is_checkpoint(const std::filesystem::path& folder);

/// 16 random hex digits.
std::string new_id();

}  // namespace trainer::checkpoint
