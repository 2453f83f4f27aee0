#pragma once

#include "framework/engine/job.h"
#include "framework/engine/metrics.h"

namespace trainer::engine {

/// Writes report.html, during the train phase. Collective; only rank 0's `history` is read.
/// `state` is a word such as "Finished". A report that cannot be written is only a warning.
void write_report(Job& job, const History& history, std::string_view state);

}  // namespace trainer::engine
