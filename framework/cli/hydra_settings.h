#pragma once

#include "framework/cli/arguments.h"
#include "framework/config/compose.h"

namespace trainer::cli {

/// Takes the overrides of Hydra's own settings that job scripts carry. Each becomes what it means
/// here, or is dropped if it asks for nothing that would differ. The rest stay, as unknown keys.
void adopt_hydra_settings(Arguments& arguments);
/// The same for a `hydra` block in the files. A key that an interpolation names stays, as a
/// variable.
void adopt_hydra_settings(config::Composition& composition, bool multirun);

}  // namespace trainer::cli
