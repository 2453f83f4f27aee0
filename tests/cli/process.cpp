#include "tests/cli/process.h"

#include <csignal>

#include <fmt/core.h>
#include <sys/wait.h>
#include <unistd.h>

#include "framework/config/yaml.h"

namespace trainer::cli {

Shell::~Shell() {
  if (running_ == 0) return;
  kill(running_, SIGKILL);
  waitpid(running_, nullptr, 0);
}

pid_t Shell::start(const std::string& command) {
  const std::string script = fmt::format("cd {} && exec {} >.out 2>.err",
                                         config::quote_for_shell(path().string()), command);
  setenv("T", FAKE_TRAINER, 1);
  running_ = fork();
  if (running_ == 0) {
    setpgid(0, 0);
    execl("/bin/sh", "sh", "-c", script.c_str(), nullptr);
    _exit(127);
  }
  REQUIRE(running_ > 0);
  return running_;
}

Outcome Shell::finish() {
  int status = 0;
  wait_until([&] { return waitpid(running_, &status, WNOHANG) == running_; });
  running_ = 0;
  return {WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status),
          testing::read_file(path() / ".out"), testing::read_file(path() / ".err")};
}

Outcome Shell::run(const std::string& command) {
  start(command);
  return finish();
}

config::Node Shell::seen(const std::string& run_dir, int rank) const {
  const auto file = path() / run_dir / fmt::format("rank{}.yaml", rank);
  return config::parse_yaml(testing::read_file(file), file);
}

void wait_until(const std::function<bool()>& condition) {
  constexpr int kTries = 24'000;  // two minutes
  for (int tries = 0; !condition(); ++tries) {
    if (tries == kTries) FAIL("gave up waiting");
    usleep(5'000);
  }
}

}  // namespace trainer::cli
