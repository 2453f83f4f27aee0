#pragma once

#include "framework/engine/job.h"

namespace trainer::engine {

/// Every mode goes through here. No tensor has storage before the load phase.
ExitCode run_pipeline(Job& job);

}  // namespace trainer::engine
