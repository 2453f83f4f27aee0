#include "framework/comm/heartbeat.h"

#include <csignal>

#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include "framework/comm/watchdog.h"

namespace trainer::comm {
namespace {

enum Notice : uint8_t { kBeat = 1, kFarewell };

/// Time for a farewell to arrive, yet less than mpirun leaves the survivors of a death.
constexpr int64_t kTicksBeforeLooking = 3;

}  // namespace

Heartbeat::Identity Heartbeat::Identity::own() {
  Identity identity{.host = own_host_name(), .pid = getpid()};
  struct stat status {};
  if (stat("/proc/self/ns/pid", &status) == 0) identity.pid_namespace = status.st_ino;
  return identity;
}

Heartbeat::Heartbeat(std::unique_ptr<Group> ring, double timeout_seconds)
    : ring_(std::move(ring)),
      timeout_seconds_(timeout_seconds),
      next_((ring_->rank() + 1) % ring_->size()),
      previous_((ring_->rank() + ring_->size() - 1) % ring_->size()) {
  const Identity own = Identity::own();
  ring_->exchange(next_, std::as_bytes(std::span(&own, 1)), previous_,
                  std::as_writable_bytes(std::span(&watched_, 1)));
  shares_pids_ = own.host == watched_.host && own.pid_namespace == watched_.pid_namespace;
  thread_ = start_ticking([this](bool ending) { return tick(ending); });
}

void Heartbeat::take_leave() { ring_->transport().notify(next_, kFarewell); }

bool Heartbeat::tick(bool ending) {
  try {
    if (beating_) ring_->transport().notify(next_, ending ? kFarewell : kBeat);
    beating_ = !ending;
    if (watching_) listen();
  } catch (const std::exception& error) {
    fail(fmt::format("rank {} cannot reach its heartbeat peers: {}", ring_->rank(), error.what()));
  }
  return beating_ || watching_;
}

void Heartbeat::listen() {
  ++silent_ticks_;
  while (const auto notice = ring_->transport().take_notice(previous_)) {
    silent_ticks_ = 0;
    watching_ = *notice != kFarewell;
    if (!watching_) return;
  }
  if (silent_ticks_ < kTicksBeforeLooking) return;
  const std::string name =
      fmt::format("rank {} (process {} on {})", previous_, watched_.pid, watched_.host.data());
  if ((shares_pids_ && kill(watched_.pid, 0) != 0 && errno == ESRCH) ||
      ring_->transport().has_hung_up(previous_))
    fail(name + " has died");
  if (static_cast<double>(silent_ticks_) * kTick.count() < timeout_seconds_) return;
  fail(fmt::format("{} has been frozen or out of reach for {} s (launcher.timeout)", name,
                   timeout_seconds_));
}

void Heartbeat::fail(const std::string& message) {
  announce_failure(message);
  take_leave();
  ring_->transport().abort(EXIT_FAILURE);
}

}  // namespace trainer::comm
