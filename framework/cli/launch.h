#pragma once

#include <ctime>

#include "framework/cli/arguments.h"

namespace trainer::cli {

/// Runs `command` as `ranks` processes on this machine, and returns their exit code. They join
/// those of other machines if the environment makes this one a node of a larger job.
/// With `forwards_input`, rank 0 reads this process's standard input.
int launch_ranks(int64_t ranks, const Words& command, bool forwards_input);

/// This program's own file.
std::filesystem::path executable();

/// When the process that the user started began, so that all it spawns agree on `${now:...}`.
std::time_t start_time();

}  // namespace trainer::cli
