#pragma once

#include <filesystem>
#include <span>
#include <string_view>
#include <vector>

namespace trainer::data {

/// The files that `entries` name, sorted. An entry is a file, a glob, or a folder, which stands for
/// all below it that is not hidden. `key` is the config key, for messages.
std::vector<std::filesystem::path> list_files(std::string_view key,
                                              std::span<const std::filesystem::path> entries);

}  // namespace trainer::data
