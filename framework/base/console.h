#pragma once

#include <optional>
#include <string_view>

#include <fmt/core.h>

#include "framework/base/format.h"
#include "framework/base/stopwatch.h"

namespace trainer {

struct Progress {
  int64_t step, total_steps;
  double loss, tokens_per_s, seconds_left;
};

/// The log lines, progress and results of the whole job. Every rank makes the calls, and rank 0
/// writes for all. base/log.h has the lines of a single rank.
class Console {
 public:
  explicit Console(bool enabled = true) : enabled_(enabled) {}

  /// A line that starts with "warning: ", as a Work's note may, is a warning.
  template <class... Args>
  void info(fmt::format_string<Args...> format, Args&&... args) {
    line(fmt::format(format, std::forward<Args>(args)...));
  }
  template <class... Args>
  void warn(fmt::format_string<Args...> format, Args&&... args) {
    line("warning: " + fmt::format(format, std::forward<Args>(args)...));
  }
  /// A bar on a terminal, else a plain line now and then. `always` is for the last step.
  void progress(const Progress& now, bool always);
  void result(std::string_view text) const;

 private:
  void line(std::string_view text) const;

  bool enabled_;
  bool has_bar_ = false;
  std::optional<Stopwatch> since_shown_, since_recorded_;  // of the progress
};

}  // namespace trainer
