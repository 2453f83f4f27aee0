#pragma once

#include "framework/planner/simulate.h"

namespace trainer::planner {

/// The attention kernels that training asks for, before any has been tried.
kernels::AttentionChoice wanted_attention(const engine::Runtime& runtime,
                                          const engine::Resolved& spec);

/// Before training on a GPU: throws on every rank unless each GPU gives the CPU's results for the
/// kernels that its rank will run with `settings`. Returns the job's attention, less cuDNN where
/// that fails.
kernels::AttentionChoice self_test(const Subject& job, const engine::Settings& settings);

}  // namespace trainer::planner
