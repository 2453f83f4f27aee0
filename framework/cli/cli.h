#pragma once

#include "framework/engine/engine.h"

namespace trainer::cli {

/// The whole program. Returns its exit code.
int run(int argc, char** argv, const engine::Recipes& recipes);

}  // namespace trainer::cli
