#include "framework/base/log.h"

#include <algorithm>
#include <array>
#include <cstdio>
#include <mutex>
#include <optional>
#include <sstream>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include "framework/base/log_file.h"
#include "framework/base/terminal.h"

namespace trainer::logging {
namespace {

constexpr std::string_view kClearLine = "\r\x1b[K";
/// A rank without a file keeps its first lines, which say where it runs, and its latest.
constexpr size_t kFirstKeptLines = 100, kKeptLines = 1000;

struct Log {
  std::mutex mutex;  // guards the rest
  Level level = Level::Info;
  int rank = 0;
  std::string bar;
  std::vector<std::string> job_warnings;  // not yet settled
  bool has_own_lines = false;
  std::filesystem::path folder, fallback;
  std::vector<Line> kept;
  std::optional<LogFile> file;

  void show(Level at, std::string_view text, bool names_rank) {
    if (at < level) return;
    constexpr std::array kLabels{"", "", "warning", "error"};
    std::string label = kLabels.at(static_cast<size_t>(at));
    if (names_rank) label += fmt::format(" on rank {}", rank);
    std::string out(bar.empty() ? "" : kClearLine);
    if (level == Level::Debug) {
      for (const Line& line : lines_of(at, text)) out += stamped(line, rank);
    } else {
      out += fmt::format("{}{}{}\n", label, label.empty() ? "" : ": ", printable(text));
    }
    if (at == Level::Error) bar.clear();
    // A closed stderr is no reason to lose a run.
    std::fputs((out + bar).c_str(), stderr);
  }

  void record(Level at, std::string_view text) {
    for (Line& line : lines_of(at, text)) {
      if (kept.size() == kKeptLines) kept.erase(kept.begin() + kFirstKeptLines);
      kept.push_back(std::move(line));
      write_kept();
    }
  }

  void write_kept() {
    if (folder.empty() || (rank != 0 && level != Level::Debug && !has_own_lines)) return;
    if (!file) file.emplace(folder, rank);
    for (const Line& line : std::exchange(kept, {})) file->append(line);
  }

  void write_own(Level at, std::string_view text, bool names_rank) {
    has_own_lines = has_own_lines || at >= Level::Warning;
    if (at == Level::Error && folder.empty() && !fallback.empty())
      file.emplace(folder = fallback, rank, LogFile::Parents::Create);
    record(at, text);
    show(at, text, names_rank);
    if (at >= Level::Warning) flush();  // the process may be about to end
  }

  static std::vector<Line> lines_of(Level at, std::string_view text) {
    const auto now = std::chrono::system_clock::now();
    std::vector<Line> lines;
    std::istringstream stream{std::string(text)};
    for (std::string line; std::getline(stream, line);) lines.push_back({now, at, printable(line)});
    return lines;
  }
};

/// The log, locked while this lives.
class Locked {
 public:
  Log* operator->() const { return &the_log(); }

 private:
  /// Never destroyed, since a watchdog may write while the process ends.
  static Log& the_log() {
    static Log* const log = new Log;
    return *log;
  }

  std::lock_guard<std::mutex> lock_{the_log().mutex};
};

}  // namespace

void configure(Level level, int rank) {
  const Locked log;
  log->level = level;
  log->rank = rank;
}

int rank() { return Locked()->rank; }
bool is_debugging() { return Locked()->level == Level::Debug; }

void debug(std::string_view text) { Locked()->write_own(Level::Debug, text, true); }
void warn(std::string_view text) { Locked()->write_own(Level::Warning, text, true); }
void error(std::string_view text, bool names_rank) {
  Locked()->write_own(Level::Error, text, names_rank);
}
void record(Level level, std::string_view text) { Locked()->record(level, text); }

void show(Level level, std::string_view text) {
  if (rank() == 0) Locked()->show(level, text, false);
}

void write_for_job(Level level, std::string_view text) {
  record(level, text);
  show(level, text);
  if (level == Level::Warning) Locked()->job_warnings.emplace_back(text);
}

std::string recent_warnings() {
  const Locked log;
  std::string all;
  for (const std::string& warning : log->job_warnings) all += warning + '\0';
  return all;
}

void settle_warnings(std::string_view of_rank_0) {
  const Locked log;
  for (const std::string& warning : std::exchange(log->job_warnings, {})) {
    if (of_rank_0.find(warning + '\0') != std::string_view::npos) continue;
    log->has_own_lines = true;
    log->write_kept();
    log->show(Level::Warning, warning, true);
  }
}

void show_bar(std::string bar) {
  const Locked log;
  if (log->level > Level::Info) return;
  std::fputs((bar.empty() ? "\n" : std::string(kClearLine) + bar).c_str(), stderr);
  log->bar = std::move(bar);
}

void write_in(const std::filesystem::path& folder) {
  const Locked log;
  if (std::exchange(log->folder, folder) != folder) log->file.reset();
  log->write_kept();
}

void fall_back_on(const std::filesystem::path& folder) { Locked()->fallback = folder; }

}  // namespace trainer::logging
