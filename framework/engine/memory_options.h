#pragma once

#include "framework/config/schema.h"

namespace trainer::engine {

struct MemoryOptions {
  std::optional<std::string> limit;

  void declare(config::Section section);
  /// Rejects a limit that is not a size.
  std::optional<int64_t> limit_bytes() const;
};

}  // namespace trainer::engine
