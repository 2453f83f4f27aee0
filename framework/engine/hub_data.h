#pragma once

#include "framework/engine/origin.h"

namespace trainer::engine {

/// Has rank 0 download the tokenizer and the datasets that `settings.data` names on the hub, as far
/// as this job reads them, and notes there where they are. The keys keep their hub names, and a
/// tokenizer's path is made absolute. Collective.
void fetch_hub_data(const Runtime& runtime, const Origin& origin, DataUse use, Settings& settings);

}  // namespace trainer::engine
