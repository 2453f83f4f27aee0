#include "framework/comm/watchdog.h"

#include <condition_variable>
#include <cstdlib>

#include "framework/base/log.h"

namespace trainer::comm {

std::jthread start_ticking(std::function<bool(bool ending)> tick) {
  return std::jthread([tick = std::move(tick)](const std::stop_token& token) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any alarm;
    for (bool ending = false; tick(ending); ending = token.stop_requested()) {
      alarm.wait_for(lock, ending ? std::stop_token() : token, kTick, [] { return false; });
    }
  });
}

void announce_failure(const std::string& reason) {
  logging::error(reason + ", so the job ends; its checkpoints stay valid");
}

std::jthread set_deadline(double seconds, std::string message) {
  return start_ticking([seconds, message = std::move(message)](bool ending) mutable {
    if (ending) return false;
    seconds -= kTick.count();
    if (seconds >= 0) return true;
    logging::error(message);
    std::_Exit(EXIT_FAILURE);  // the launcher then ends the other ranks
  });
}

}  // namespace trainer::comm
