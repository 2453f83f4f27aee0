#pragma once

#include <cstdlib>
#include <string>

namespace trainer {

/// An environment variable's value, or `otherwise` if it is unset or empty.
inline std::string environment(const char* name, const std::string& otherwise = {}) {
  const char* value = std::getenv(name);
  return value && *value ? value : otherwise;
}

}  // namespace trainer
