#pragma once

#include "framework/tensor/device.h"

namespace trainer::telemetry {

/// The time and the memory peaks of one stretch of a job.
struct Phase {
  std::string name;
  double seconds;
  int64_t device_peak_bytes, host_peak_bytes;
  Usage device_split, host_split;  ///< Of those peaks.
  int64_t device_reserved_bytes, host_reserved_bytes;
};

class PhaseLog {
 public:
  explicit PhaseLog(Device& device) : device_(device) {}

  void measure(const std::string& name, const std::function<void()>& work);
  const std::vector<Phase>& phases() const { return phases_; }

 private:
  Device& device_;
  std::vector<Phase> phases_;
};

}  // namespace trainer::telemetry
