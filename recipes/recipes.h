#pragma once

#include "framework/engine/engine.h"

namespace trainer::recipes {

/// The model families that ship with the trainer.
engine::Recipes shipped();

}  // namespace trainer::recipes
