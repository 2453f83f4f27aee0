#pragma once

#include <ctime>
#include <filesystem>

#include "framework/config/node.h"
#include "framework/config/suggest.h"

namespace trainer::config {

/// What interpolations see besides the config.
struct Context {
  std::time_t now = 0;             ///< For `${now:...}`.
  std::filesystem::path conf_dir;  ///< For `${conf_dir:}`.
  Node defaults;                   ///< For keys that the config lacks.
};

/// The config with each interpolation replaced by its value. Throws one InputError that lists
/// those that have none.
Node resolve(const Node& config, const Context& context);
/// Notes those in `problems` instead, and leaves their keys out.
Node resolve(const Node& config, const Context& context, Problems& problems);

/// The node that the interpolation at `key` names, still unresolved. Null if it names none.
const Node* referent(const Node& config, const std::vector<std::string>& key,
                     const Context& context);

/// The keys that the interpolations in `value`, itself at `key`, could read.
std::vector<std::string> references(const std::string& key, const Node& value);

}  // namespace trainer::config
