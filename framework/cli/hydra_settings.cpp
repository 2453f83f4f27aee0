#include "framework/cli/hydra_settings.h"

#include <algorithm>
#include <array>

#include "framework/config/scalar.h"

namespace trainer::cli {
namespace {

using config::Override;

/// They tune or name Python's log, and a folder of files that is not written here.
constexpr std::array<std::string_view, 5> kWithoutEffect{"hydra/job_logging", "hydra/hydra_logging",
                                                         "hydra.verbose", "hydra.output_subdir",
                                                         "hydra.job.name"};

bool sets(const Override& change, std::string_view key, std::string_view value) {
  return change.key == key && config::lower_case(change.value.node.text()) == value;
}

bool is_without_effect(const Override& change) {
  return std::ranges::count(kWithoutEffect, change.key) > 0 || sets(change, "hydra.mode", "run") ||
         sets(change, "hydra.job.chdir", "false") || sets(change, "hydra/launcher", "basic") ||
         sets(change, "hydra/sweeper", "basic");
}

}  // namespace

void adopt_hydra_settings(Arguments& arguments) {
  std::vector<Override>& overrides = arguments.overrides;
  const auto asks_for_sweep = [](const Override& o) { return sets(o, "hydra.mode", "multirun"); };
  if (std::erase_if(overrides, asks_for_sweep) > 0) arguments.multirun = true;

  // As in Hydra, a sweep reads one of these and a single run the other.
  std::string_view folder = "hydra.run.dir";
  std::string_view unread = "hydra.sweep.dir";
  if (arguments.multirun) std::swap(folder, unread);
  std::erase_if(overrides,
                [&](const Override& o) { return o.key == unread || is_without_effect(o); });
  for (Override& change : overrides) {
    if (change.key == folder && change.has_value)
      change = Override::parse("++run.dir" + change.word.substr(change.word.find('=')));
  }
}

}  // namespace trainer::cli
