#pragma once

#include <chrono>
#include <csignal>
#include <functional>
#include <map>
#include <optional>
#include <set>

#include "framework/cli/arguments.h"

namespace trainer::cli {

/// Runs commands, one at a time, in this process's stead. While it exists, the stop signals
/// all reach the child as SIGUSR1: the one signal that mpirun passes on with no deadline.
/// A second SIGINT kills the child, and so does this process's death. What a child leaves
/// running is killed when it ends.
class Supervisor {
 public:
  Supervisor();
  Supervisor(const Supervisor&) = delete;
  Supervisor& operator=(const Supervisor&) = delete;
  ~Supervisor();

  /// The child's exit code; kFailed if a signal killed it, or 130 if a second SIGINT did.
  /// It reads the descriptor `input`, which is no terminal, or else nothing.
  int run(const Words& command, int input = -1);
  /// The same for `count` children at once, of which the first reads `input`. `prepare` is called
  /// before each starts. The code is that of the first to fail, and the rest have a moment to
  /// follow.
  int run_copies(const Words& command, int count, int input,
                 const std::function<void(int index)>& prepare);
  bool stop_requested();

 private:
  /// Waits for a signal, up to `milliseconds` or with no limit if that is negative.
  bool take_signal(int milliseconds);
  int wait_for(std::set<pid_t> running);

  std::map<int, struct sigaction> previous_;
  bool stopping_ = false;
  bool killing_ = false;
  std::optional<std::chrono::steady_clock::time_point> first_interrupt_;
};

}  // namespace trainer::cli
