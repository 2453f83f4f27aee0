#pragma once

#include "framework/engine/origin.h"
#include "framework/pretrained/lineage.h"

namespace trainer::engine {

/// Gives the options of the data the job's threads, log, stop requests and date, and downloads what
/// they name on the hub. Collective.
void equip_data_options(const Runtime& runtime, const Origin& origin, DataUse use,
                        Settings& settings);

/// Collective. Rank 0 goes first, so the others find its work in the cache.
data::Splits open_data(const Runtime& runtime, const Origin& origin, Task& task,
                       data::Options& options, DataUse use);

}  // namespace trainer::engine
