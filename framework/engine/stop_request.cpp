#include "framework/engine/stop_request.h"

#include <atomic>
#include <csignal>
#include <system_error>

#include "framework/engine/console.h"

namespace trainer::engine {
namespace {

std::atomic<bool> requested = false;
const Stopwatch kSinceStart;

}  // namespace

void catch_stop_signals() {
  for (const int signal : {SIGUSR1, SIGTERM, SIGINT}) {
    struct sigaction action {};
    action.sa_handler = [](int) { requested = true; };
    action.sa_flags = static_cast<int>(SA_RESTART | (signal == SIGINT ? SA_RESETHAND : 0));
    if (sigaction(signal, &action, nullptr) != 0)
      throw std::system_error(errno, std::generic_category(), "sigaction");
  }
}

bool stop_requested() { return requested; }

double seconds_since_process_start() { return kSinceStart.seconds(); }

}  // namespace trainer::engine
