#pragma once

// What the weights that a job starts from mean for its transforms.

#include "framework/engine/resolve.h"

namespace trainer::engine {

/// Gives the transforms the types of those weights and, if the job starts from an adapter, the keys
/// that its config leaves out. Collective. The recipe's options must be settled.
void settle_transforms_by_weights(const Runtime& runtime, const Origin& origin, Resolved& spec);

}  // namespace trainer::engine
