#include "framework/objectives/objectives.h"

namespace trainer::objectives {

std::unique_ptr<ops::Objective> make_objective(const Options& options) {
  return options.kind == Kind::Dpo ? make_dpo(options) : make_next_token(options);
}

}  // namespace trainer::objectives
