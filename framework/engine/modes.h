#pragma once

#include "framework/engine/job.h"

namespace trainer::engine {

/// The length of the schedule.
int64_t total_steps(const Job& job);

ExitCode train(Job& job);
ExitCode plan(Job& job);

}  // namespace trainer::engine
