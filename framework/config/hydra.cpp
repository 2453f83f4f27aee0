#include "framework/config/hydra.h"

#include <algorithm>
#include <array>

#include "framework/config/scalar.h"
#include "framework/config/suggest.h"

namespace trainer::config {
namespace {

/// They tune or name Python's log, and a folder of files that is not written here.
constexpr std::array<std::string_view, 7> kIdleSections{
    "hydra/job_logging", "hydra/hydra_logging", "hydra.job_logging", "hydra.hydra_logging",
    "hydra.verbose",     "hydra.output_subdir", "hydra.job.name"};

constexpr std::array<std::pair<std::string_view, std::string_view>, 4> kAsItIsHere{
    {{"hydra.mode", "run"},
     {"hydra.job.chdir", "false"},
     {"hydra/launcher", "basic"},
     {"hydra/sweeper", "basic"}}};

}  // namespace

bool is_idle_hydra_setting(std::string_view key, const Node& value) {
  const std::string word = lower_case(value.text());
  return std::ranges::any_of(kIdleSections,
                             [&](auto section) { return is_within(key, section); }) ||
         std::ranges::count(kAsItIsHere, std::pair(key, std::string_view(word))) > 0;
}

}  // namespace trainer::config
