#pragma once

#include "framework/config/node.h"
#include "tests/support/support.h"

namespace trainer::cli {

struct Outcome {
  int code;  ///< 128 and more for a signal.
  std::string out, err;
};

/// Runs shell commands in a scratch folder, where `$T` is the fake trainer.
class Shell : public testing::TempDir {
 public:
  Shell() = default;
  ~Shell();

  /// The command is the leader of a process group, as a terminal's foreground job is.
  pid_t start(const std::string& command);
  Outcome finish();
  Outcome run(const std::string& command);
  Outcome trainer(const std::string& arguments) { return run("$T " + arguments); }

  /// What a rank of the fake trainer was given.
  config::Node seen(const std::string& run_dir, int rank = 0) const;

 private:
  pid_t running_ = 0;
};

/// Fails the test if the condition does not come true.
void wait_until(const std::function<bool()>& condition);

}  // namespace trainer::cli
