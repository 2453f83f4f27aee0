#pragma once

#include "framework/engine/job.h"

namespace trainer::engine {

/// Runs `work`, and notes its time and its memory peaks in job.phases.
void in_phase(Job& job, const std::string& name, const std::function<void()>& work);

int64_t count_parameters(const Job& job);

/// The model, the layout, the precision and what became of each layer under FP8.
void log_setup(Job& job);

/// Collective. Writes summary.json, or a plan in the same shape.
void write_summary(Job& job, const std::string& file_name);

}  // namespace trainer::engine
