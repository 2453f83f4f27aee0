#pragma once

#include <filesystem>

#include "framework/io/work.h"

namespace trainer::data {

/// Removes the entries that were used longest ago until those in `folder` take at most
/// `limit_bytes`. It keeps the entries that a job has mapped, and every file that is no entry.
void evict_entries(const std::filesystem::path& folder, int64_t limit_bytes, const Work& work);

}  // namespace trainer::data
