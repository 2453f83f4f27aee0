#include "framework/telemetry/sweep_results.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include <fmt/ranges.h>

namespace trainer::telemetry {
namespace {

std::string csv_cell(std::string text) {
  char* end = nullptr;
  std::strtod(text.c_str(), &end);
  // A spreadsheet would run it as a formula.
  if (text.find_first_of("=+-@\t\r") == 0 && *end != '\0') text.insert(0, 1, '\'');
  if (text.find_first_of(",\"\r\n") == std::string::npos) return text;
  std::string quoted;
  for (const char c : text) quoted.append(c == '"' ? 2 : 1, c);
  return fmt::format("\"{}\"", quoted);
}

std::string csv_line(const std::string& first, const std::vector<std::string>& swept,
                     const std::vector<std::string>& rest) {
  std::string line = first;
  for (const auto* cells : {&swept, &rest}) {
    for (const std::string& cell : *cells) line += ',' + csv_cell(cell);
  }
  return line + '\n';
}

}  // namespace

int64_t SweepResults::Job::step() const {
  if (history.loss.empty() && history.val_loss.empty()) return -1;
  return std::max(history.loss.last_step(), history.val_loss.last_step());
}

bool SweepResults::ranks_by_validation() const {
  return std::ranges::any_of(
      jobs, [](const Job& job) { return job.is_done && !job.history.val_loss.empty(); });
}

double SweepResults::deciding_loss(size_t job) const {
  const History& history = jobs[job].history;
  return history.val_loss.empty() ? history.loss.recent_mean() : history.val_loss.last_value();
}

std::vector<size_t> SweepResults::ranking() const {
  const auto loss = ranks_by_validation() ? &History::val_loss : &History::loss;
  std::vector<size_t> ranked;
  for (size_t index = 0; index < jobs.size(); ++index) {
    if (jobs[index].is_done && !(jobs[index].history.*loss).empty()) ranked.push_back(index);
  }
  std::ranges::sort(ranked, {},
                    [&](size_t index) { return std::pair(deciding_loss(index), index); });
  return ranked;
}

std::string SweepResults::describe(size_t job) const {
  std::vector<std::string> words;
  words.reserve(keys.size());
  for (size_t i = 0; i < keys.size(); ++i)
    words.push_back(fmt::format("{}={}", keys[i], jobs[job].values[i]));
  return fmt::format("{}", fmt::join(words, " "));
}

std::string to_csv(const SweepResults& results) {
  const std::vector<size_t> ranking = results.ranking();
  std::string out = csv_line("job", results.keys,
                             {"status", "best", "step", "loss", "recent_loss", "val_loss",
                              "best_val_loss", "best_val_step", "folder"});
  for (size_t index = 0; index < results.jobs.size(); ++index) {
    const SweepResults::Job& job = results.jobs[index];
    const auto cell = [](bool exists, auto value) {
      return exists ? fmt::format("{}", value) : "";
    };
    const Curve& loss = job.history.loss;
    const Curve& val = job.history.val_loss;
    out += csv_line(std::to_string(index), job.values,
                    {job.status, cell(true, !ranking.empty() && ranking[0] == index),
                     cell(job.step() >= 0, job.step()), cell(!loss.empty(), loss.last_value()),
                     loss.empty() ? "" : cell(true, loss.recent_mean()),
                     cell(!val.empty(), val.last_value()), cell(!val.empty(), val.lowest_value()),
                     cell(!val.empty(), val.lowest_step()), job.folder});
  }
  return out;
}

}  // namespace trainer::telemetry
