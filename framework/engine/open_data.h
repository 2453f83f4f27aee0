#pragma once

#include "framework/engine/lineage.h"
#include "framework/engine/origin.h"

namespace trainer::engine {

/// The options for data, with the job's threads, log and stop requests.
data::Options data_options(const Runtime& runtime, const Settings& settings,
                           const Lineage& lineage);

/// As World::agree, for work on data that a stop request interrupts.
void agree_or_stop(const comm::World& world, const std::function<void()>& work);

/// Collective. Rank 0 goes first, so the others find its work in the cache.
data::Splits open_data(const Runtime& runtime, const Origin& origin, Recipe& recipe,
                       const data::Options& options, DataUse use);

/// Whether a saved tokenizer has tokens that release 0.1 would not have found.
bool has_unread_tokens(const std::string& preprocessor);

/// Why `data` is not the training data of the checkpoint being resumed, as far as that can be told.
std::string describe_data_change(const Origin& origin, const data::Splits& data);

}  // namespace trainer::engine
