#pragma once

#include "framework/tokenizer/jinja/globals.h"
#include "framework/tokenizer/jinja/syntax.h"

namespace trainer::tokenizer::jinja {

/// `variables` is a mapping. `line` follows the work, so that it is the place of a Fault.
Text interpret(const Program& program, const Value& variables, Globals& globals, int& line);

}  // namespace trainer::tokenizer::jinja
