#include "framework/cli/multirun.h"

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <fstream>
#include <set>
#include <sstream>

#include <fmt/ranges.h>

#include "framework/cli/installation.h"
#include "framework/cli/supervisor.h"
#include "framework/config/scalar.h"
#include "framework/config/suggest.h"
#include "framework/config/yaml.h"
#include "framework/engine/engine.h"

namespace trainer::cli {
namespace {

namespace fs = std::filesystem;
using config::Node;

/// FNV-1a. Folder names depend on it, so it must never change.
uint32_t fingerprint(std::string_view text, uint32_t hash = 2166136261U) {
  for (const unsigned char c : text) hash = (hash ^ c) * 16777619U;
  return hash;
}

std::string text_at(const Node& config, std::string_view key) {
  const Node* value = config.find(key);
  return value && !value->is_null() ? value->spelling() : "";
}

std::string swept_words(const config::Job& job) {
  Words words;
  for (const size_t axis : job.swept) words.push_back(job.overrides[axis].word);
  return fmt::format("{}", fmt::join(words, " "));
}

/// By its values and not its index, so a job keeps its folder when the sweep grows.
std::string folder_name(const config::Job& job) {
  constexpr size_t kLongest = 120;
  Words parts;
  for (const size_t axis : job.swept) {
    const config::Override& change = job.overrides[axis];
    parts.push_back(fmt::format("{}{}={}", change.key, change.package ? "@" + *change.package : "",
                                change.value.node.text()));
  }
  const std::string exact = parts.empty() ? "job" : fmt::format("{}", fmt::join(parts, "+"));
  std::string name = exact.substr(0, kLongest);
  for (char& c : name) {
    if (!std::isalnum(c & 0xff) && std::string_view("_-.=+@").find(c) == std::string::npos) c = '_';
  }
  return name == exact ? name : fmt::format("{}-{:08x}", name, fingerprint(exact));
}

/// The last step, loss and validation loss.
Words results(const fs::path& folder) {
  std::ifstream metrics(folder / "metrics.jsonl");
  const Words fields{"step", "loss", "val_loss"};
  Words last(fields.size());
  for (std::string line; std::getline(metrics, line) && !metrics.eof();) {
    for (size_t i = 0; i < fields.size(); ++i) {
      if (line.find('"' + fields[i] + '"') != line.npos) last[i] = line;
    }
  }
  for (size_t i = 0; i < fields.size(); ++i) {
    Node value;
    try {
      const Node record = config::parse_json(last[i], "metrics.jsonl");
      if (const Node* found = record.child(fields[i])) value = *found;
    } catch (const InputError&) {
      value = {};  // there is no such line, or the job died writing it
    }
    const bool is_float = value.kind() == Node::Kind::Float;
    last[i] = is_float          ? fmt::format("{:.4f}", value.number())
              : value.is_null() ? "-"
                                : value.text();
  }
  return last;
}

std::string align(const std::vector<Words>& rows) {
  std::vector<size_t> widths(rows[0].size());
  for (const Words& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string out;
  for (const Words& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) line += fmt::format("{:{}}  ", row[i], widths[i]);
    out += fmt::format("{}\n", config::trim(line));
  }
  return out;
}

std::string outcome(int exit_code) {
  if (exit_code == engine::kDone) return "done";
  return exit_code == engine::kStopped ? "stopped" : fmt::format("failed({})", exit_code);
}

}  // namespace

Sweep::Sweep(std::vector<config::Job> jobs, const Check& check) : jobs_(std::move(jobs)) {
  config::Problems problems;
  std::set<std::string> reported;  // a fault that many jobs share is told once
  std::vector<Node> configs;
  for (size_t index = 0; index < jobs_.size(); ++index) {
    try {
      configs.push_back(check(job(index)));
    } catch (const InputError& error) {
      std::istringstream faults(error.what());
      for (std::string fault; std::getline(faults, fault);) {
        if (reported.insert(fault).second)
          problems.add(fmt::format("job {} ({}): {}", index, swept_words(jobs_[index]), fault));
      }
    }
  }
  problems.raise();
  assign_folders(configs);
}

void Sweep::assign_folders(const std::vector<Node>& configs) {
  std::map<std::string, size_t> sharers;
  uint32_t hash = fingerprint("");
  for (const Node& config : configs) {
    ++sharers[text_at(config, "run.dir")];
    hash = fingerprint(to_yaml(config), hash);
  }
  std::map<fs::path, int> uses;
  for (size_t index = 0; index < jobs_.size(); ++index) {
    std::string base = text_at(configs[index], "run.dir");
    const bool is_own = jobs_.size() > 1 && sharers[base] == 1;
    const bool is_unset = base.empty() || base == "auto";
    // The same sweep finds the same folder, and there its finished jobs.
    if (is_unset) base = fmt::format("outputs/sweep-{:08x}", hash);
    fs::path folder = config::expand_home(base);
    const std::string mode = config::lower_case(text_at(configs[index], "mode"));
    if (!mode.empty() && mode != "train" && fs::exists(folder / "config.yaml")) {
      folders_.emplace_back();
      send_to(index, folder);
      continue;
    }
    if (is_unset || !is_own) {
      folder /= folder_name(jobs_[index]);
      if (const int use = ++uses[folder]; use > 1) folder += fmt::format("+{}", use);
      if (sharers.size() == 1) root_ = base;
    }
    send_to(index, folder);
    folders_.push_back(folder);
  }
}

/// A job runs as no sweep, so it would not find a folder that `hydra.sweep.dir` gave.
void Sweep::send_to(size_t index, const fs::path& folder) {
  jobs_[index].overrides.push_back(
      config::Override::parse("run.dir=" + config::to_override_value(folder.string())));
}

int Sweep::run(const Arguments& arguments) const {
  Supervisor supervisor;
  std::vector<int> exit_codes;
  const auto ended_in = [&](int code) { return std::ranges::count(exit_codes, code); };
  while (exit_codes.size() < jobs_.size() && !supervisor.stop_requested() &&
         ended_in(engine::kStopped) == 0) {
    const size_t index = exit_codes.size();
    fmt::print(stderr, "job {} ({} of {}): {}\n", index, index + 1, jobs_.size(),
               swept_words(jobs_[index]));
    Words command = arguments.command_for(job(index));
    command[0] = executable();
    exit_codes.push_back(supervisor.run(command));
  }
  fmt::print("{}", table(exit_codes));

  if (exit_codes.size() < jobs_.size() || ended_in(engine::kStopped) > 0) {
    Words words;
    for (const std::string& word : arguments.command) {
      if (root_.empty() || !word.starts_with("run.dir=")) {
        words.push_back(config::quote_for_shell(word));
      }
    }
    if (!root_.empty()) words.push_back(config::quote_override("run.dir", root_));
    fmt::print(stderr, "the sweep continues with: {}\n", fmt::join(words, " "));
    return engine::kStopped;
  }
  const auto failures = std::ssize(exit_codes) - ended_in(engine::kDone);
  if (failures == 0) return engine::kDone;
  return failures == ended_in(engine::kBadInput) ? engine::kBadInput : engine::kFailed;
}

std::string Sweep::table(const std::vector<int>& exit_codes) const {
  std::vector<Words> rows{{"job"}};
  for (const size_t axis : jobs_[0].swept) rows[0].push_back(job(0)[axis].key);
  rows[0].emplace_back("status");
  const bool only_read = std::ranges::all_of(folders_, &fs::path::empty);
  if (!only_read) rows[0].insert(rows[0].end(), {"step", "loss", "val_loss", "folder"});
  for (size_t index = 0; index < jobs_.size(); ++index) {
    Words& row = rows.emplace_back(Words{std::to_string(index)});
    for (const size_t axis : jobs_[index].swept) {
      row.push_back(config::to_override_value(job(index)[axis].value.node));
    }
    row.push_back(index < exit_codes.size() ? outcome(exit_codes[index]) : "waiting");
    if (folders_[index].empty()) continue;
    for (std::string& cell : results(folders_[index])) row.push_back(std::move(cell));
    row.push_back(config::quote_path(folders_[index]));
  }
  return (only_read ? "\n" : "") + align(rows);  // generated text ends in no newline
}

}  // namespace trainer::cli
