#pragma once

// What keeps a mistaken config from taking minutes or gigabytes to refuse.

#include <cstddef>
#include <string>

#include "framework/config/node.h"

namespace trainer::config {

inline constexpr size_t kMaxFileBytes = size_t{1} << 20;
/// Of maps and lists, brackets, chained interpolations, and files that include files.
inline constexpr size_t kMaxDepth = 64;
inline constexpr size_t kMaxKeysPerMap = 1'000;
inline constexpr size_t kMaxValues = 100'000;
inline constexpr size_t kMaxTextBytes = size_t{16} << 20;
inline constexpr size_t kMaxFiles = 1'000;
inline constexpr size_t kMaxJobs = 10'000;

void check_depth(size_t depth, const std::string& where);

/// Counts the values that aliases and interpolations multiply.
class Budget {
 public:
  /// Throws once the total passes a limit, or if `node`, put `depth` levels down, nests too far.
  void charge(const Node& node, size_t depth, const std::string& where);
  bool spent() const { return values_ > kMaxValues || bytes_ > kMaxTextBytes; }

 private:
  size_t values_ = 0;
  size_t bytes_ = 0;
};

}  // namespace trainer::config
