#pragma once

// The one header of a program with recipes of its own. docs/extending.md lists the names that
// later releases keep; the headers below may move.

#include "framework/cli/cli.h"
#include "framework/nn/decoder.h"
#include "framework/ops/attention.h"
#include "framework/ops/elementwise.h"
#include "recipes/language_model/language_model.h"
#include "recipes/recipes.h"
