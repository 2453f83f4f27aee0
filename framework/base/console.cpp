#include "framework/base/console.h"

#include <algorithm>

#include "framework/base/log.h"
#include "framework/base/terminal.h"

namespace trainer {
namespace {

using logging::Level;

std::string bar_of(const Progress& now, const std::string& figures, int columns) {
  const int64_t width = std::clamp<int64_t>(columns - 64, 0, 40);
  const int64_t done = width * now.step / now.total_steps;
  return fmt::format("[{:=<{}}{:<{}}] {}", "", done, "", width - done, figures)
      .substr(0, columns - 1);
}

/// Whether `seconds` have passed since this last said so.
bool is_due(std::optional<Stopwatch>& since, double seconds) {
  if (since && since->seconds() < seconds) return false;
  since.emplace();
  return true;
}

}  // namespace

void Console::line(std::string_view text) const {
  constexpr std::string_view kWarning = "warning: ";
  if (!enabled_) return;
  const bool warns = text.starts_with(kWarning);
  logging::write_for_job(warns ? Level::Warning : Level::Info,
                         text.substr(warns ? kWarning.size() : 0));
}

void Console::progress(const Progress& now, bool always) {
  if (!enabled_ || logging::rank() != 0) return;
  const std::string figures = fmt::format(
      "step {}/{}  loss {:.4f}  {} tokens/s  {} left", now.step, now.total_steps, now.loss,
      with_commas(static_cast<int64_t>(now.tokens_per_s)), clock_time(now.seconds_left));
  if (is_due(since_recorded_, 60) || always) logging::record(Level::Info, figures);
  if (!is_due(since_shown_, has_bar_ ? 0.1 : 5) && !always) return;
  const int columns = terminal_columns();
  has_bar_ = columns > 0;
  if (!has_bar_) return logging::show(Level::Info, figures);
  logging::show_bar(bar_of(now, figures, columns));
  if (always) logging::show_bar("");
}

void Console::result(std::string_view text) const {
  if (enabled_ && logging::rank() == 0) print_to_stdout(text);
}

}  // namespace trainer
