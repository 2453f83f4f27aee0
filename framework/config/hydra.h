#pragma once

#include "framework/config/node.h"

namespace trainer::config {

/// Whether this key or group of Hydra's own, so set, asks for nothing that would differ here.
bool is_idle_hydra_setting(std::string_view key, const Node& value);

}  // namespace trainer::config
