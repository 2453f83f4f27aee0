#include "framework/comm/stop_request.h"

#include <algorithm>
#include <atomic>
#include <csignal>
#include <map>
#include <system_error>

#include "framework/base/stopwatch.h"

namespace trainer::comm {
namespace {

using Actions = std::map<int, struct sigaction>;

std::atomic<int> caught = 0;
Actions original_actions;
const Stopwatch kSinceStart;

/// Returns the action that was in force. A null `action` leaves it so.
struct sigaction exchange_action(int signal, const struct sigaction* action) {
  struct sigaction before {};
  if (sigaction(signal, action, &before) != 0)
    throw std::system_error(errno, std::generic_category(), "sigaction");
  return before;
}

sigset_t set_of_stop_signals() {
  sigset_t set;
  sigemptyset(&set);
  for (const int signal : stop_signals()) sigaddset(&set, signal);
  return set;
}

class Shield {
 public:
  Shield() {
    for (const int signal : stop_signals()) actions_[signal] = exchange_action(signal, nullptr);
    const sigset_t blocked = set_of_stop_signals();
    pthread_sigmask(SIG_BLOCK, &blocked, &mask_);
  }
  Shield(const Shield&) = delete;
  Shield& operator=(const Shield&) = delete;
  ~Shield() {
    for (const auto& [signal, action] : actions_) sigaction(signal, &action, nullptr);
    pthread_sigmask(SIG_SETMASK, &mask_, nullptr);
  }

 private:
  Actions actions_;
  sigset_t mask_{};
};

}  // namespace

const std::vector<int>& stop_signals() {
  static const std::vector<int> signals = [] {
    std::vector<int> all{SIGUSR1, SIGTERM, SIGINT};
    if (exchange_action(SIGHUP, nullptr).sa_handler != SIG_IGN) all.push_back(SIGHUP);
    return all;
  }();
  return signals;
}

void catch_stop_signals() {
  for (const int signal : stop_signals()) {
    struct sigaction action {};
    action.sa_handler = [](int number) { caught = number; };
    action.sa_flags = static_cast<int>(SA_RESTART | (signal == SIGINT ? SA_RESETHAND : 0));
    original_actions.emplace(signal, exchange_action(signal, &action));
  }
  const sigset_t set = set_of_stop_signals();
  pthread_sigmask(SIG_UNBLOCK, &set, nullptr);  // a Supervisor starts its child with some blocked
}

void release_stop_signals() {
  for (const auto& [signal, action] : original_actions) exchange_action(signal, &action);
  if (const int signal = caught.exchange(0)) std::raise(signal);
}

void shielded_from_stop_signals(const std::function<void()>& work) {
  const Shield shield;
  work();
}

bool stop_requested() { return caught != 0; }

bool stop_pending() {
  sigset_t pending;
  if (sigpending(&pending) != 0) return stop_requested();
  return stop_requested() || std::ranges::any_of(stop_signals(), [&](int signal) {
           return sigismember(&pending, signal) == 1;
         });
}

bool stop_agreed(const World& world) {
  int64_t requests = stop_requested();
  world.sum({&requests, 1});
  return requests > 0;
}

double seconds_since_process_start() { return kSinceStart.seconds(); }

void agree_or_stop(const World& world, const std::function<void()>& work) {
  int64_t stopped = 0;
  world.agree([&] {
    try {
      work();
    } catch (const StoppedAtStart&) {
      stopped = 1;
    }
  });
  world.sum({&stopped, 1});
  if (stopped > 0) throw StoppedAtStart{};
}

}  // namespace trainer::comm
