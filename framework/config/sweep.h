#pragma once

#include "framework/config/library.h"
#include "framework/config/override.h"

namespace trainer::config {

struct Job {
  std::vector<Override> overrides;  ///< Each with a single value.
  std::vector<size_t> swept;        ///< Which of them were sweeps.
};

/// Every combination of the overrides' sweeps; the last varies fastest.
std::vector<Job> expand_sweep(const std::vector<Override>& overrides,
                              const SearchPath& search_path);

}  // namespace trainer::config
