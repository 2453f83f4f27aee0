#pragma once

#include <memory>

#include "framework/objectives/options.h"
#include "framework/ops/objective.h"

namespace trainer::objectives {

/// The one that `train.objective` names.
std::unique_ptr<ops::Objective> make_objective(const Options& options);

std::unique_ptr<ops::Objective> make_next_token(const Options& options);
/// It takes packed samples of two sequences each: the chosen one, and then the rejected one.
std::unique_ptr<ops::Objective> make_dpo(const Options& options);

}  // namespace trainer::objectives
