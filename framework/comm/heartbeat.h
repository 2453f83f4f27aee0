#pragma once

#include <thread>

#include <sys/types.h>

#include "framework/base/host_name.h"
#include "framework/comm/group.h"

namespace trainer::comm {

/// Ends the job, and names the rank, when one dies or freezes. The ranks form a ring, in which each
/// beats to the next from a thread of its own. So the cost does not grow with the job, and a rank
/// that is merely busy is waited for. Construction and destruction are collective.
class Heartbeat {
 public:
  Heartbeat(std::unique_ptr<Group> ring, double timeout_seconds);

  /// Keeps the next rank from reporting this one, which has said why it ends.
  void take_leave();

 private:
  struct Identity {
    HostName host{};
    ino_t pid_namespace = 0;
    pid_t pid = 0;

    static Identity own();
  };

  bool tick(bool ending);
  void listen();
  void fail(const std::string& message);

  std::unique_ptr<Group> ring_;
  double timeout_seconds_;
  int next_, previous_;
  Identity watched_;
  bool shares_pids_ = false;
  bool watching_ = true;
  bool beating_ = true;
  int64_t silent_ticks_ = 0;
  std::jthread thread_;  // last, so that it ends before the rest goes
};

}  // namespace trainer::comm
