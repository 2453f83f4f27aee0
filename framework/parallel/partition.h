#pragma once

// Dividing a model that has no storage yet between tensor-parallel ranks and pipeline stages.

#include "framework/nn/module.h"
#include "framework/parallel/options.h"

namespace trainer::parallel {

/// Rejects a layout that these ranks cannot run the model in, and lists those that they can.
void check_layout(nn::Model& model, const Options& options, int ranks);

/// Narrows every unit to this rank's experts and its tensor-parallel slice.
void split_layers(nn::Model& model, const Layout& layout);

/// The runs of units that this rank's stage has.
std::vector<std::span<nn::Unit* const>> chunks_of_stage(const nn::Model& model,
                                                        const Options& options,
                                                        const Layout& layout);

}  // namespace trainer::parallel
