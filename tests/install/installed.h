#pragma once

#include "tests/system/harness.h"

namespace trainer::testing {

/// A scratch folder whose commands cannot see the checkout, where the system allows namespaces.
class Elsewhere : public TempDir {
 public:
  /// Requires exit code 0. The checkout stays visible.
  Finished prepare(const Words& command) const;
  /// Installs this build, and then moves the prefix to the path that it returns.
  std::filesystem::path install() const;

  bool hides_checkout() const;
  Finished run(const Words& command, const Words& environment = {}) const;
  /// Requires exit code 0, and returns stdout.
  std::string output(const Words& command) const;
};

}  // namespace trainer::testing
