#pragma once

// The functions that Jinja and Transformers give every template.

#include <chrono>
#include <deque>

#include "framework/tokenizer/jinja/value.h"

namespace trainer::tokenizer::jinja {

/// Undefined if there is none of that name. `namespaces` owns those that a rendering makes.
Value find_global(const std::string& name, std::chrono::year_month_day date,
                  std::deque<Entries>& namespaces);

}  // namespace trainer::tokenizer::jinja
