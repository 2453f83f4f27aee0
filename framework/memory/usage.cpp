#include "framework/memory/usage.h"

#include "framework/base/format.h"

namespace trainer {

std::string to_string(const Usage& usage) {
  std::string text;
  for (size_t use = 0; use < kUseLabels.size(); ++use) {
    if (usage.bytes[use] == 0) continue;
    if (!text.empty()) text += ", ";
    text.append(kUseLabels[use]).append(" ").append(format_bytes(usage.bytes[use]));
  }
  return text.empty() ? "nothing" : text;
}

}  // namespace trainer
