#pragma once

#include "framework/config/grammar.h"

namespace trainer::config {

struct Argument {
  std::string name;  ///< Empty if it is given by position.
  Value value;
};

/// The functions of Hydra's override grammar: choice, range, glob, sort, shuffle, tag and casts.
Value call_function(const std::string& name, std::vector<Argument> arguments);

}  // namespace trainer::config
