#pragma once

#include <nlohmann/json_fwd.hpp>

#include "framework/tokenizer/jinja/value.h"

namespace trainer::tokenizer::jinja {

/// All of it is marked with `source`. Throws an InputError if it nests too deeply or is not UTF-8.
Value value_of(const nlohmann::ordered_json& json, Source source = {});

}  // namespace trainer::tokenizer::jinja
