#include "framework/cli/sweep_folders.h"

#include <algorithm>
#include <cctype>

#include <fmt/ranges.h>

#include "framework/base/credentials.h"
#include "framework/config/scalar.h"
#include "framework/config/yaml.h"
#include "framework/runs/identity.h"

namespace trainer::cli {
namespace {

namespace fs = std::filesystem;
using config::Node;

/// FNV-1a. Folder names depend on it, so it must never change.
uint32_t fingerprint(std::string_view text, uint32_t hash = 2166136261U) {
  for (const unsigned char c : text) hash = (hash ^ c) * 16777619U;
  return hash;
}

/// By its values and not its index, so a job keeps its folder when the sweep grows.
std::string folder_name(const config::Job& job) {
  constexpr size_t kLongest = 120;
  std::vector<std::string> parts;
  for (const size_t axis : job.swept) {
    const config::Override& change = job.overrides[axis];
    parts.push_back(fmt::format("{}{}={}", change.key, change.package ? "@" + *change.package : "",
                                hide_credentials(change.value.node.text(), "")));
  }
  const std::string exact = parts.empty() ? "job" : fmt::format("{}", fmt::join(parts, "+"));
  std::string name = exact.substr(0, kLongest);
  for (char& c : name) {
    if (!std::isalnum(c & 0xff) && std::string_view("_-.=+@").find(c) == std::string::npos) c = '_';
  }
  return name == exact ? name : fmt::format("{}-{:08x}", name, fingerprint(exact));
}

std::string root_named(uint32_t hash) { return fmt::format("outputs/sweep-{:08x}", hash); }

/// A sweep that is repeated with an MLflow server is still the same sweep.
Node without_mlflow_uri(Node config) {
  if (!config.find("run.mlflow_uri")) return config;
  config.erase("run.mlflow_uri");
  if (const Node* run = config.find("run"); run && run->entries().empty()) config.erase("run");
  return config;
}

bool any_sweep_has(const std::string& name) {
  std::error_code absent;
  return std::ranges::any_of(fs::directory_iterator("outputs", absent), [&](const fs::path& root) {
    return root.filename().string().starts_with("sweep-") && fs::exists(root / name, absent);
  });
}

bool spells_swept_values(const std::string& text, const config::Job& job) {
  return std::ranges::all_of(job.swept, [&](size_t axis) {
    const config::Override& change = job.overrides[axis];
    return change.key == "run.dir" || text.find(change.value.node.text()) != std::string::npos;
  });
}

}  // namespace

SweepFolders::SweepFolders(const std::vector<config::Job>& jobs, SettingsOf settings_of)
    : jobs_(jobs), settings_of_(std::move(settings_of)) {
  names_.reserve(jobs.size());
  for (const config::Job& job : jobs) names_.push_back(folder_name(job));
}

const Node& SweepFolders::settings(size_t index) {
  if (!settings_.contains(index)) settings_[index] = without_mlflow_uri(settings_of_(index));
  return settings_[index];
}

std::string SweepFolders::run_dir(size_t index) {
  if (!run_dirs_.contains(index)) {
    Node config = settings(index);
    runs::settle_run_dir(config);
    const std::string text = runs::text_at(config, "run.dir");
    run_dirs_[index] = text == "auto" ? "" : text;
  }
  return run_dirs_[index];
}

/// For each swept key, a job that differs in that alone.
std::map<size_t, size_t> SweepFolders::neighbours(size_t index) const {
  const config::Job& own = jobs_[index];
  std::map<size_t, size_t> by_axis;
  for (size_t other = 0; other < jobs_.size() && by_axis.size() < own.swept.size(); ++other) {
    const auto differs = [&](size_t axis) {
      return jobs_[other].overrides[axis].word != own.overrides[axis].word;
    };
    if (std::ranges::count_if(own.swept, differs) == 1)
      by_axis.emplace(*std::ranges::find_if(own.swept, differs), other);
  }
  return by_axis;
}

bool SweepFolders::shares_run_dir(size_t index) {
  const std::string own = run_dir(index);
  const auto has_it = [&](size_t other) { return other != index && run_dir(other) == own; };
  if (jobs_.size() == 1 || std::ranges::count(names_, names_[index]) > 1) return true;
  for (const auto& [axis, other] : neighbours(index)) {
    if (has_it(other)) return true;
  }
  // It changes with each swept key. Unless it is made of their values, far jobs may yet share it.
  if (spells_swept_values(own, jobs_[index])) return false;
  for (size_t other = 0; other < jobs_.size(); ++other) {
    if (has_it(other)) return true;
  }
  return false;
}

/// The same sweep finds the same folder, and there its finished jobs.
std::string SweepFolders::default_root(size_t index) {
  if (!default_root_.empty()) return default_root_;
  uint32_t hash = fingerprint(to_yaml(settings(0)));
  for (const std::string& name : names_) hash = fingerprint(name + "/", hash);
  default_root_ = root_named(hash);
  if (fs::exists(default_root_) || !(any_sweep_has(names_[0]) || any_sweep_has(names_[index])))
    return default_root_;
  // Release 0.1 named the folder after the configs of all jobs.
  hash = fingerprint("");
  for (size_t job = 0; job < jobs_.size(); ++job) hash = fingerprint(to_yaml(settings(job)), hash);
  if (fs::exists(root_named(hash))) default_root_ = root_named(hash);
  return default_root_;
}

SweepFolders::Choice SweepFolders::choose(size_t index) {
  const std::string given = run_dir(index);
  if (const std::string mode = runs::mode_of(settings(index)); mode != "train") {
    const fs::path run = config::expand_home(given);
    if (given.empty() ? mode != "plan" : runs::is_run(run)) return {run, "", false};
  }
  if (!given.empty() && !shares_run_dir(index)) return {config::expand_home(given)};
  const std::string root = given.empty() ? default_root(index) : given;
  fs::path folder = fs::path(config::expand_home(root)) / names_[index];
  const auto earlier = std::count(names_.begin(), names_.begin() + index, names_[index]);
  if (earlier > 0) folder += fmt::format("+{}", earlier + 1);
  return {folder, root};
}

}  // namespace trainer::cli
