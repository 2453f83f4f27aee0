#pragma once

#include "framework/config/compose.h"
#include "framework/config/defaults.h"

namespace trainer::config {

/// Merges `layers` into the composition's config and then applies `edits`, keeping the record of
/// who set what. A declared key counts as present, unless an edit has deleted it. An edit that
/// fails is noted in `problems` and skipped.
void build_config(Composition& composition, const std::vector<Layer>& layers,
                  const std::vector<Override>& edits, const Composer::Declarations& declarations,
                  Problems& problems);

}  // namespace trainer::config
