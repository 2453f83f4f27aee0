#include "framework/cli/multirun.h"

#include <algorithm>
#include <set>
#include <sstream>

#include <fmt/ranges.h>

#include "framework/base/credentials.h"
#include "framework/base/terminal.h"
#include "framework/cli/launch.h"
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

/// Throws one InputError for all of the jobs from `first` up to `end` that fail.
std::vector<Node> check_jobs(const std::vector<config::Job>& jobs, size_t first, size_t end,
                             const JobReader& check) {
  config::Problems problems;
  std::set<std::string> reported;  // a fault that many jobs share is told once
  std::vector<Node> configs;
  for (size_t index = first; index < end; ++index) {
    try {
      configs.push_back(check(jobs[index].overrides));
    } catch (const InputError& error) {
      std::istringstream faults(error.what());
      for (std::string fault; std::getline(faults, fault);) {
        if (reported.insert(fault).second)
          problems.add(fmt::format("job {} ({}): {}", index, swept_words(jobs[index]), fault));
      }
    }
  }
  problems.raise();
  return configs;
}

/// A job runs as no sweep, so it would not find a folder that `hydra.sweep.dir` gave.
void send_to(config::Job& job, const fs::path& folder) {
  if (folder.empty()) return;
  job.overrides.push_back(
      config::Override::parse("run.dir=" + config::to_override_value(folder.string())));
}

struct Places {
  std::vector<fs::path> folders;  ///< Empty for a job that only reads a run.
  std::string root;               ///< Empty if the user named each job's folder.
  fs::path home;                  ///< Where the table is stored. Empty unless the jobs train.
};

/// Checks every job, and sends each to its folder.
Places place_jobs(std::vector<config::Job>& jobs, const JobReader& check) {
  std::vector<Node> checked = check_jobs(jobs, 0, jobs.size(), check);
  const bool trains = std::ranges::all_of(
      checked, [](const Node& settings) { return runs::mode_of(settings) == "train"; });
  SweepFolders chooser(jobs, [&](size_t index) { return std::move(checked[index]); });
  std::vector<fs::path> folders;
  std::set<std::string> roots;
  for (size_t index = 0; index < jobs.size(); ++index) {
    const SweepFolders::Choice choice = chooser.choose(index);
    send_to(jobs[index], choice.folder);
    folders.push_back(choice.is_own ? choice.folder : fs::path());
    roots.insert(choice.root);
  }
  const std::string root = roots.size() == 1 ? *roots.begin() : "";
  if (!trains) return {folders, root};
  const fs::path home = root.empty() ? common_parent(folders) : fs::path(config::expand_home(root));
  return {folders, root, home.empty() ? fs::path(chooser.default_root(0)) : home};
}

}  // namespace

std::vector<config::Override> job_of_sweep(std::vector<config::Job> jobs, size_t index,
                                           const JobReader& check, const JobReader& compose) {
  const Node own = check_jobs(jobs, index, index + 1, check)[0];
  SweepFolders chooser(
      jobs, [&](size_t job) { return job == index ? own : compose(jobs[job].overrides); });
  send_to(jobs[index], chooser.choose(index).folder);
  return jobs[index].overrides;
}

int run_sweep(std::vector<config::Job> jobs, const Arguments& arguments, const JobReader& check) {
  const auto [folders, root, home] = place_jobs(jobs, check);
  SweepTable table(jobs, folders, home,
                   fmt::format("{} {}", config::quote_for_shell(arguments.command.at(0)),
                               runs::recorded_arguments(arguments.command)));
  Supervisor supervisor;
  std::vector<int> exit_codes;
  const auto ended_in = [&](int code) { return std::ranges::count(exit_codes, code); };
  while (exit_codes.size() < jobs.size() && !supervisor.stop_requested() &&
         ended_in(kStopped) == 0) {
    const size_t index = exit_codes.size();
    print_to_stderr(fmt::format("job {} ({} of {}): {}\n", index, index + 1, jobs.size(),
                                swept_words(jobs[index])));
    Words command = arguments.command_for(jobs[index].overrides);
    command[0] = executable();
    table.begin(index);
    exit_codes.push_back(supervisor.run(command));
    table.end(index, exit_codes.back());
  }
  table.conclude();

  if (exit_codes.size() < jobs.size() || ended_in(kStopped) > 0) {
    Words words;
    for (const std::string& word : arguments.command) {
      if (root.empty() || !word.starts_with("run.dir=")) {
        words.push_back(config::quote_for_shell(hide_credentials(word)));
      }
    }
    if (!root.empty()) words.push_back(config::quote_override("run.dir", root));
    print_to_stderr(fmt::format("the sweep continues with: {}\n", fmt::join(words, " ")));
    return kStopped;
  }
  const auto failures = std::ssize(exit_codes) - ended_in(kDone);
  if (failures == 0) return kDone;
  return failures == ended_in(kBadInput) ? kBadInput : kFailed;
}

}  // namespace trainer::cli
