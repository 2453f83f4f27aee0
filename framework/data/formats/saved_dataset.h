#pragma once

#include <filesystem>
#include <optional>
#include <vector>

namespace trainer::data {

/// The Arrow files of a folder that save_to_disk of Hugging Face's datasets wrote. Of several
/// splits, data.val_path takes the validation split, and any other `key` the train split. Nothing
/// if it is no such folder.
std::optional<std::vector<std::filesystem::path>> files_of_saved_dataset(
    std::string_view key, const std::filesystem::path& folder);

}  // namespace trainer::data
