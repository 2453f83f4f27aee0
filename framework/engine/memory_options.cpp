#include "framework/engine/memory_options.h"

#include "framework/config/scalar.h"

namespace trainer::engine {

void MemoryOptions::declare(config::Section section) {
  section
      .add("limit", limit,
           "The device memory that a rank's tensors may take: a size such as 80GiB or 80GB, null "
           "for no limit, or auto for what the GPU has free, or the rank's share of the machine, "
           "less a reserve; in a plan, auto is plan.gpu's memory less a reserve, or no limit")
      .transient();
}

std::optional<int64_t> MemoryOptions::limit_bytes() const {
  if (!limit || is_auto()) return std::nullopt;
  if (const std::optional<int64_t> bytes = config::parse_size(*limit)) return bytes;
  reject(
      "memory.limit: '{}' is not a size from 1B to 1024TiB; write a number and its unit, as in "
      "80GiB, 80GB or 512MiB, or else auto or null",
      *limit);
}

}  // namespace trainer::engine
