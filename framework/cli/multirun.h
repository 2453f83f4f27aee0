#pragma once

// The jobs of `--multirun`, each with a folder of its own.

#include <functional>

#include "framework/cli/arguments.h"
#include "framework/config/sweep.h"

namespace trainer::cli {

/// Gives the resolved config of a job's overrides.
using JobReader = std::function<config::Node(const std::vector<config::Override>&)>;

/// Runs each job as a child process, prints and stores the table, and returns the exit code.
/// First it throws one InputError for all the jobs that `check` refuses.
int run_sweep(std::vector<config::Job> jobs, const Arguments& arguments, const JobReader& check);

/// The overrides that run one job in its folder. The others are not checked, and `compose` reads
/// them only as far as the choice of that folder needs.
std::vector<config::Override> job_of_sweep(std::vector<config::Job> jobs, size_t index,
                                           const JobReader& check, const JobReader& compose);

}  // namespace trainer::cli
