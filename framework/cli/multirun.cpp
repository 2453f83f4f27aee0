#include "framework/cli/multirun.h"

#include <algorithm>
#include <set>
#include <sstream>

#include <fmt/ranges.h>

#include "framework/base/credentials.h"
#include "framework/base/terminal.h"
#include "framework/cli/installation.h"
#include "framework/cli/supervisor.h"
#include "framework/cli/sweep_folders.h"
#include "framework/cli/sweep_table.h"
#include "framework/config/scalar.h"
#include "framework/config/suggest.h"
#include "framework/config/yaml.h"
#include "framework/modes/run.h"
#include "framework/runs/command_line.h"
#include "framework/runs/identity.h"

namespace trainer::cli {
namespace {

namespace fs = std::filesystem;
using config::Node;

std::string swept_words(const config::Job& job) {
  Words words;
  for (const size_t axis : job.swept) {
    const config::Override& change = job.overrides[axis];
    // A comma in a password splits the address into pieces that no longer look like one.
    words.push_back(change.key == "run.mlflow_uri" ? change.key + "=..."
                                                   : hide_credentials(change.word));
  }
  return fmt::format("{}", fmt::join(words, " "));
}

/// The folder that holds all of `folders`. Empty if that is the working folder or one above it.
fs::path common_parent(const std::vector<fs::path>& folders) {
  const auto holds = [](const fs::path& parent, const fs::path& inner) {
    return std::ranges::mismatch(parent, inner).in1 == parent.end();
  };
  const auto parent_of = [](const fs::path& folder) {
    return (fs::absolute(folder) / "").lexically_normal().parent_path().parent_path();
  };
  fs::path parent = parent_of(folders[0]);
  for (const fs::path& folder : folders) {
    while (!holds(parent, parent_of(folder))) parent = parent.parent_path();
  }
  return holds(parent, fs::current_path()) ? fs::path() : parent;
}

}  // namespace

Sweep::Sweep(std::vector<config::Job> jobs, std::optional<int64_t> only, const Readers& readers)
    : jobs_(std::move(jobs)) {
  const size_t first = only.value_or(0);
  const size_t end = only ? first + 1 : jobs_.size();
  std::map<size_t, Node> checked = check_jobs(first, end, readers.check);
  const bool trains = std::ranges::all_of(
      checked, [](const auto& job) { return runs::mode_of(job.second) == "train"; });
  SweepFolders folders(jobs_, [&](size_t index) {
    return checked.contains(index) ? std::move(checked[index]) : readers.compose(job(index));
  });
  std::vector<SweepFolders::Choice> choices;
  std::set<std::string> roots;
  for (size_t index = first; index < end; ++index)
    roots.insert(choices.emplace_back(folders.choose(index)).root);
  if (roots.size() == 1) root_ = *roots.begin();
  folders_.resize(jobs_.size());
  for (size_t index = first; index < end; ++index) {
    const SweepFolders::Choice& choice = choices[index - first];
    if (!choice.folder.empty()) send_to(index, choice.folder);
    if (choice.is_own) folders_[index] = choice.folder;
  }
  if (only || !trains) return;
  home_ = root_.empty() ? common_parent(folders_) : fs::path(config::expand_home(root_));
  if (home_.empty()) home_ = folders.default_root(first);
}

std::map<size_t, Node> Sweep::check_jobs(size_t first, size_t end, const Reader& check) const {
  config::Problems problems;
  std::set<std::string> reported;  // a fault that many jobs share is told once
  std::map<size_t, Node> configs;
  for (size_t index = first; index < end; ++index) {
    try {
      configs.emplace(index, check(job(index)));
    } catch (const InputError& error) {
      std::istringstream faults(error.what());
      for (std::string fault; std::getline(faults, fault);) {
        if (reported.insert(fault).second)
          problems.add(fmt::format("job {} ({}): {}", index, swept_words(jobs_[index]), fault));
      }
    }
  }
  problems.raise();
  return configs;
}

/// A job runs as no sweep, so it would not find a folder that `hydra.sweep.dir` gave.
void Sweep::send_to(size_t index, const fs::path& folder) {
  jobs_[index].overrides.push_back(
      config::Override::parse("run.dir=" + config::to_override_value(folder.string())));
}

int Sweep::run(const Arguments& arguments) const {
  SweepTable table(jobs_, folders_, home_,
                   fmt::format("{} {}", config::quote_for_shell(arguments.command.at(0)),
                               runs::recorded_arguments(arguments.command)));
  Supervisor supervisor;
  std::vector<int> exit_codes;
  const auto ended_in = [&](int code) { return std::ranges::count(exit_codes, code); };
  while (exit_codes.size() < jobs_.size() && !supervisor.stop_requested() &&
         ended_in(kStopped) == 0) {
    const size_t index = exit_codes.size();
    print_to_stderr(fmt::format("job {} ({} of {}): {}\n", index, index + 1, jobs_.size(),
                                swept_words(jobs_[index])));
    Words command = arguments.command_for(job(index));
    command[0] = executable();
    table.begin(index);
    exit_codes.push_back(supervisor.run(command));
    table.end(index, exit_codes.back());
  }
  table.conclude();

  if (exit_codes.size() < jobs_.size() || ended_in(kStopped) > 0) {
    Words words;
    for (const std::string& word : arguments.command) {
      if (root_.empty() || !word.starts_with("run.dir=")) {
        words.push_back(config::quote_for_shell(hide_credentials(word)));
      }
    }
    if (!root_.empty()) words.push_back(config::quote_override("run.dir", root_));
    print_to_stderr(fmt::format("the sweep continues with: {}\n", fmt::join(words, " ")));
    return kStopped;
  }
  const auto failures = std::ssize(exit_codes) - ended_in(kDone);
  if (failures == 0) return kDone;
  return failures == ended_in(kBadInput) ? kBadInput : kFailed;
}

}  // namespace trainer::cli
