#pragma once

#include <filesystem>
#include <span>
#include <string_view>
#include <vector>

#include "framework/data/options.h"

namespace trainer::data {

/// The files that `entries` name, sorted. An entry is a file, a glob, one of Options::hub_files, or
/// a folder, which stands for all below it that is not hidden or, if it is a saved dataset, for its
/// data. `key` is the config key, for messages.
std::vector<std::filesystem::path> list_files(std::string_view key,
                                              std::span<const std::filesystem::path> entries,
                                              const Options& options = {});

/// Removes from `files`, which `entries` named, those that data.val_path names too under any path.
/// A file that is itself an entry stays, and all stay if none would be left. If it removes any, it
/// logs them and returns a line for Splits::misreadings.
std::optional<std::string> leave_out_validation(std::vector<std::filesystem::path>& files,
                                                std::span<const std::filesystem::path> entries,
                                                const Options& options);

/// As in "a.txt and 2 more". There is at least one.
std::string name_files(std::span<const std::filesystem::path> files);

}  // namespace trainer::data
