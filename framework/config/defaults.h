#pragma once

#include "framework/config/library.h"
#include "framework/config/override.h"
#include "framework/config/resolve.h"

namespace trainer::config {

/// A file's own keys, and where in the config they go.
struct Layer {
  const ConfigFile* file;
  std::string package;
};

/// Follows the defaults lists from `primary`, and gives the files in the order they merge.
/// `choices` are the overrides that name groups. A group of `context.conf_dir` can be chosen
/// though no list has it.
std::vector<Layer> expand_defaults(const ConfigFile& primary, const std::vector<Override>& choices,
                                   const SearchPath& search_path, FileCache& cache,
                                   const Context& context);

}  // namespace trainer::config
