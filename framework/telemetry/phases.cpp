#include "framework/telemetry/phases.h"

#include "framework/base/stopwatch.h"

namespace trainer::telemetry {

void PhaseLog::measure(const std::string& name, const std::function<void()>& work) {
  Pool& device = device_.device_pool();
  Pool& host = device_.host_pool();
  device.reset_peak();
  host.reset_peak();
  const Stopwatch watch;
  work();
  phases_.push_back({name, watch.seconds(), device.peak_bytes(), host.peak_bytes(),
                     device.peak_usage(), host.peak_usage(), device.peak_reserved_bytes(),
                     host.peak_reserved_bytes()});
}

}  // namespace trainer::telemetry
