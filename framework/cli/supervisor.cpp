#include "framework/cli/supervisor.h"

#include <array>
#include <cstring>
#include <fstream>
#include <iterator>
#include <set>
#include <system_error>

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "framework/base/exit_code.h"
#include "framework/base/terminal.h"
#include "framework/comm/stop_request.h"

namespace trainer::cli {
namespace {

using namespace std::chrono_literals;

/// Handlers write here, since a library's thread may be the one that takes the signal.
std::array<int, 2> signal_pipe{-1, -1};

void note_signal(int number) {
  const int saved = errno;
  const auto byte = static_cast<char>(number);
  [[maybe_unused]] const ssize_t written = write(signal_pipe[1], &byte, 1);
  errno = saved;
}

int checked(int result, const char* call) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), call);
  return result;
}

pid_t spawn(Words command, int input) {
  std::vector<char*> argv;
  for (std::string& word : command) argv.push_back(word.data());
  argv.push_back(nullptr);
  const std::string failure = fmt::format("error: cannot start {}", command[0]);
  const pid_t parent = getpid();
  std::fflush(nullptr);
  const pid_t child = checked(fork(), "fork");
  if (child > 0) return child;

  // Its own group hides it from the terminal's Ctrl-C, and bars it from reading the terminal.
  setpgid(0, 0);
  std::signal(SIGTTOU, SIG_IGN);
  std::signal(SIGPIPE, SIG_IGN);  // or mpirun may die of writing to a rank that has just ended
  // Slurm and systemd signal every process of a job, and mpirun would answer these by killing its
  // ranks in the middle of their save. The trainer unblocks them for itself.
  sigset_t blocked;
  sigemptyset(&blocked);
  for (const int number : {SIGTERM, SIGINT, SIGHUP}) sigaddset(&blocked, number);
  sigprocmask(SIG_BLOCK, &blocked, nullptr);
  dup2(input >= 0 ? input : open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() == parent) execvp(argv[0], argv.data());
  std::perror(failure.c_str());
  _exit(kFailed);
}

std::set<pid_t> children() {
  std::ifstream list(fmt::format("/proc/self/task/{}/children", getpid()));
  return {std::istream_iterator<pid_t>(list), {}};
}

/// The ranks of a killed mpirun take a moment to notice, and a frozen one never does.
void kill_orphans(const std::set<pid_t>& spared) {
  for (bool found = true; std::exchange(found, false);) {
    for (const pid_t orphan : children()) {
      if (spared.contains(orphan) || kill(orphan, SIGKILL) != 0) continue;
      found = waitpid(orphan, nullptr, 0) == orphan;
    }
  }
}

int stopped_at_start() {
  print_to_stderr("stopped with nothing to save; run the same command again\n");
  return kStopped;
}

}  // namespace

Supervisor::Supervisor() {
  checked(pipe2(signal_pipe.data(), O_CLOEXEC | O_NONBLOCK), "pipe2");
  struct sigaction action {};
  action.sa_handler = note_signal;
  action.sa_flags = SA_RESTART | SA_NOCLDSTOP;
  std::vector<int> numbers = comm::stop_signals();
  numbers.push_back(SIGCHLD);
  for (const int number : numbers) {
    checked(sigaction(number, &action, &previous_[number]), "sigaction");
  }
  stopping_ = comm::stop_requested();
  prctl(PR_SET_CHILD_SUBREAPER, 1);
}

Supervisor::~Supervisor() {
  for (const auto& [number, action] : previous_) sigaction(number, &action, nullptr);
  for (int& end : signal_pipe) close(std::exchange(end, -1));
}

bool Supervisor::take_signal(int milliseconds) {
  pollfd readable{signal_pipe[0], POLLIN, 0};
  poll(&readable, 1, milliseconds);
  char number = 0;
  if (read(signal_pipe[0], &number, 1) != 1) return false;
  stopping_ = stopping_ || number != SIGCHLD;
  if (number != SIGINT) return true;
  const auto now = std::chrono::steady_clock::now();
  if (!first_interrupt_) {
    first_interrupt_ = now;
    print_to_stderr("\nstopping; Ctrl-C again ends it at once, unsaved\n");
  }
  // `timeout` and some shells deliver one interrupt twice.
  killing_ = killing_ || now - *first_interrupt_ > 100ms;
  return true;
}

bool Supervisor::stop_requested() {
  while (take_signal(0)) {
  }
  return stopping_;
}

int Supervisor::wait_for(std::set<pid_t> running) {
  constexpr int kRepeatMilliseconds = 1000;  // mpirun drops a signal that precedes its ranks
  constexpr auto kTimeToFollow = 5s;         // which a frozen rank never does
  int first_failure = 0;
  auto deadline = std::chrono::steady_clock::time_point::max();
  for (;;) {
    std::erase_if(running, [&](pid_t child) {
      int status = 0;
      if (checked(waitpid(child, &status, WNOHANG), "waitpid") == 0) return false;
      if (first_failure == 0 && status != 0) {
        first_failure = status;
        deadline = std::chrono::steady_clock::now() + kTimeToFollow;
      }
      return true;
    });
    if (running.empty()) return first_failure;
    const bool kills = killing_ || std::chrono::steady_clock::now() > deadline;
    for (const pid_t child : running) {
      if (stopping_ || kills) kill(child, kills ? SIGKILL : SIGUSR1);
    }
    take_signal(stopping_ || first_failure != 0 ? kRepeatMilliseconds : -1);
  }
}

int Supervisor::run(const Words& command, int input) {
  return run_copies(command, 1, input, [](int /*index*/) {});
}

int Supervisor::run_copies(const Words& command, int count, int input,
                           const std::function<void(int index)>& prepare) {
  constexpr int kSignalBase = 128;  // mpirun, like a shell, exits with this plus a rank's signal
  if (stop_requested()) return stopped_at_start();
  const std::set<pid_t> inherited = children();  // from a shell that this process replaced
  std::set<pid_t> copies;
  for (int index = 0; index < count; ++index) {
    prepare(index);
    copies.insert(spawn(command, index == 0 ? input : -1));
  }
  const int status = wait_for(std::move(copies));
  kill_orphans(inherited);
  if (WIFEXITED(status) && WEXITSTATUS(status) <= kSignalBase) return WEXITSTATUS(status);
  const int number = WIFEXITED(status) ? WEXITSTATUS(status) - kSignalBase : WTERMSIG(status);
  if (killing_) return kSignalBase + SIGINT;
  // A job that trains catches these from the first line of main.
  if (number == SIGUSR1 || number == SIGTERM || number == SIGHUP) return stopped_at_start();
  if (number >= NSIG) return kFailed;  // mpirun's own failure, which it has reported
  print_to_stderr(fmt::format("error: a process of the job was killed by signal {} ({}){}\n",
                              number, strsignal(number),
                              number == SIGKILL ? "; the machine may be out of memory" : ""));
  return kFailed;
}

}  // namespace trainer::cli
