#include "framework/cli/sweep_table.h"

#include <algorithm>
#include <fstream>
#include <utility>

#include <fmt/core.h>

#include "framework/base/credentials.h"
#include "framework/base/exit_code.h"
#include "framework/base/terminal.h"
#include "framework/config/scalar.h"
#include "framework/config/yaml.h"
#include "framework/io/output_file.h"
#include "framework/runs/identity.h"
#include "framework/telemetry/metrics.h"
#include "framework/telemetry/sweep_page.h"

namespace trainer::cli {
namespace {

namespace fs = std::filesystem;
using Row = std::vector<std::string>;

constexpr const char* kTableName = "sweep.csv";
constexpr const char* kReportName = "sweep.html";

std::string align(const std::vector<Row>& rows) {
  std::vector<size_t> widths(rows[0].size());
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string out;
  for (const Row& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) line += fmt::format("{:{}}  ", row[i], widths[i]);
    out += fmt::format("{}\n", config::trim(line));
  }
  return out;
}

std::string outcome(int exit_code) {
  if (exit_code == kDone) return "done";
  return exit_code == kStopped ? "stopped" : fmt::format("failed({})", exit_code);
}

fs::path log_of(const fs::path& folder) { return folder / runs::kLogsName / "rank-0.log"; }

std::string first_error(const fs::path& log, uintmax_t from) {
  constexpr std::string_view kMark = " rank 0 error: ";
  std::ifstream lines(log);
  lines.seekg(static_cast<std::streamoff>(from));
  for (std::string line; std::getline(lines, line);) {
    if (const size_t at = line.find(kMark); at != line.npos) return line.substr(at + kMark.size());
  }
  return {};
}

/// `mark` is near the start of every file of this kind that a sweep wrote.
void replace_own_file(const fs::path& path, std::string_view mark, const std::string& text) {
  constexpr std::streamsize kHeadBytes = 1 << 16;
  std::string head(kHeadBytes, '\0');
  std::ifstream(path).read(head.data(), kHeadBytes);
  if (fs::exists(path) && head.find(mark) == std::string::npos)
    throw std::runtime_error(fmt::format("{} is not a sweep's; rename it", path.string()));
  replace_file(path, text);
}

}  // namespace

SweepTable::SweepTable(const std::vector<config::Job>& jobs, std::vector<fs::path> folders,
                       fs::path home, std::string command)
    : folders_(std::move(folders)), home_(std::move(home)), command_(std::move(command)) {
  for (const size_t axis : jobs[0].swept) results_.keys.push_back(jobs[0].overrides[axis].key);
  results_.jobs.resize(jobs.size(), {.status = "waiting"});
  for (size_t index = 0; index < jobs.size(); ++index) {
    telemetry::SweepResults::Job& job = results_.jobs[index];
    for (const size_t axis : jobs[index].swept) {
      job.values.push_back(
          hide_credentials(config::to_override_value(jobs[index].overrides[axis].value.node)));
    }
    if (std::error_code ignored; !home_.empty() && !folders_[index].empty())
      job.folder = fs::proximate(fs::absolute(folders_[index]), fs::absolute(home_), ignored);
    read_metrics(index);
  }
}

void SweepTable::read_metrics(size_t job) {
  constexpr size_t kPointsInChart = 8192, kFewestPoints = 16, kMostPoints = 256;
  if (folders_[job].empty()) return;
  telemetry::History& history = results_.jobs[job].history;
  history = telemetry::read_history(folders_[job] / runs::kMetricsName);
  history.thin_to(std::clamp(kPointsInChart / folders_.size(), kFewestPoints, kMostPoints));
}

void SweepTable::begin(size_t job) {
  std::error_code absent;
  const uintmax_t bytes = fs::file_size(log_of(folders_[job]), absent);
  log_bytes_ = absent ? 0 : bytes;
}

void SweepTable::end(size_t job, int exit_code) {
  telemetry::SweepResults::Job& result = results_.jobs[job];
  result.status = outcome(exit_code);
  result.is_done = exit_code == kDone;
  // The figures in the folder of a job that was refused are those of other settings.
  result.history = {};
  if (exit_code != kBadInput) read_metrics(job);
  if (!result.is_done && !folders_[job].empty())
    result.error = first_error(log_of(folders_[job]), log_bytes_);
  if (exit_code == kBadInput && result.error.empty())
    result.error = "its input was refused, for a reason that the sweep's stderr gives";
  // So that a sweep that is killed leaves its table, and one of many short jobs is not held up.
  constexpr double kWorkPerStore = 20;
  if (since_stored_.seconds() >= kWorkPerStore * seconds_to_store_) store();
}

bool SweepTable::store() {
  const auto has_metrics = [](const auto& job) { return job.step() >= 0; };
  if (home_.empty() || (!fs::exists(home_) && std::ranges::none_of(results_.jobs, has_metrics)))
    return false;
  const Stopwatch watch;
  try {
    fs::create_directories(home_);
    const fs::path title = fs::weakly_canonical(home_).filename();
    replace_own_file(home_ / kTableName, ",status,best,step,", to_csv(results_));
    replace_own_file(home_ / kReportName, R"(<meta name="generator" content="trainer">)",
                     to_html(results_, title, command_));
  } catch (const std::runtime_error& error) {
    if (!std::exchange(has_warned_, true))
      print_to_stderr(fmt::format("warning: the sweep's table is not stored: {}\n", error.what()));
    return false;
  }
  seconds_to_store_ = watch.seconds();
  since_stored_ = {};
  return true;
}

std::string SweepTable::text() const {
  std::vector<Row> rows{{"job"}};
  rows[0].insert(rows[0].end(), results_.keys.begin(), results_.keys.end());
  rows[0].emplace_back("status");
  const bool only_read = std::ranges::all_of(folders_, &fs::path::empty);
  if (!only_read) rows[0].insert(rows[0].end(), {"step", "loss", "val_loss", "folder"});
  for (size_t index = 0; index < folders_.size(); ++index) {
    const telemetry::SweepResults::Job& job = results_.jobs[index];
    Row& row = rows.emplace_back(Row{std::to_string(index)});
    row.insert(row.end(), job.values.begin(), job.values.end());
    row.push_back(job.status);
    if (folders_[index].empty()) continue;
    row.push_back(job.step() < 0 ? "-" : std::to_string(job.step()));
    for (const telemetry::Curve* loss : {&job.history.loss, &job.history.val_loss})
      row.push_back(loss->empty() ? "-" : telemetry::format_loss(loss->last_value()));
    row.push_back(config::quote_path(folders_[index]));
  }
  return (only_read ? "\n" : "") + align(rows);  // generated text ends in no newline
}

void SweepTable::conclude() {
  const bool is_stored = store();
  print_to_stdout(printable(text()));
  if (const std::vector<size_t> ranking = results_.ranking(); !ranking.empty()) {
    const size_t best = ranking[0];
    print_to_stderr(fmt::format("best: job {} ({}), with {} {}\n", best, results_.describe(best),
                                results_.ranks_by_validation() ? "val_loss" : "recent_loss",
                                telemetry::format_loss(results_.deciding_loss(best))));
  }
  if (!is_stored) return;
  print_to_stderr(fmt::format("the table is in {}, and the report in {}\n",
                              config::quote_path(home_ / kTableName),
                              config::quote_path(home_ / kReportName)));
}

}  // namespace trainer::cli
