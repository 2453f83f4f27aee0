#pragma once

#include "framework/base/console.h"
#include "framework/comm/world.h"
#include "framework/recipe/task.h"

namespace trainer {

/// Has rank 0 download the tokenizer and the datasets that `options` name on the hub, as far as
/// `use` reads them, and notes there where they are. The keys keep their hub names, and a
/// tokenizer's path is made absolute. `resumed` is the config of a resumed run. Collective.
void fetch_hub_data(const comm::World& world, Console& console, const config::Node& resumed,
                    DataUse use, data::Options& options);

}  // namespace trainer
