#pragma once

#include <string>

#include "framework/telemetry/sweep_results.h"

namespace trainer::telemetry {

/// One file with the table and every job's curves, which runs no script and fetches nothing.
std::string to_html(const SweepResults& results, const std::string& title,
                    const std::string& command);

}  // namespace trainer::telemetry
