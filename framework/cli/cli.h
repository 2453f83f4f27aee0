#pragma once

#include <filesystem>

#include "framework/modes/run.h"

namespace trainer::cli {

/// The whole program. Returns its exit code. `own_configs` is a folder of configs that is searched
/// before the shipped ones; a relative path starts at the program's own folder.
int run(int argc, char** argv, const Recipes& recipes,
        const std::filesystem::path& own_configs = {});

}  // namespace trainer::cli
