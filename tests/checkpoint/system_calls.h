#pragma once

#include <functional>
#include <string>

namespace trainer::testing {

/// While it lives, `hook` runs before each call by which this program or its libraries change or
/// lock a file. It gets the call's name and its path, and returns an errno to fail with, or 0.
/// In this program fsync does nothing else, as no test cuts the power.
class Interception {
 public:
  using Hook = std::function<int(std::string_view call, const std::string& path)>;

  explicit Interception(Hook hook);
  Interception(const Interception&) = delete;
  Interception& operator=(const Interception&) = delete;
  ~Interception();
};

}  // namespace trainer::testing
