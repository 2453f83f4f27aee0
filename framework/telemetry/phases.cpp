#include "framework/telemetry/phases.h"

#include <fmt/core.h>

#include "framework/base/format.h"
#include "framework/base/log.h"
#include "framework/base/stopwatch.h"

namespace trainer::telemetry {

void PhaseLog::measure(const std::string& name, const std::function<void()>& work) {
  Pool& device = device_.device_pool();
  Pool& host = device_.host_pool();
  device.reset_peak();
  host.reset_peak();
  const bool is_real = device_.info().has_memory;  // a plan simulates many times
  if (is_real) logging::debug(fmt::format("phase {} begins", name));
  const Stopwatch watch;
  work();
  phases_.push_back({name, watch.seconds(), device.peak_bytes(), host.peak_bytes(),
                     device.peak_usage(), host.peak_usage(), device.peak_reserved_bytes(),
                     host.peak_reserved_bytes()});
  if (!is_real) return;
  logging::debug(fmt::format("phase {} took {:.3f} s; peak memory {} on the device, {} on the host",
                             name, watch.seconds(), format_bytes(device.peak_bytes()),
                             format_bytes(host.peak_bytes())));
}

}  // namespace trainer::telemetry
