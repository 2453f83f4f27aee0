#pragma once

#include "framework/tokenizer/jinja/value.h"

namespace trainer::tokenizer::jinja {

/// `value | name(arguments)`.
Value apply_filter(std::string_view name, const Value& value, const Arguments& arguments);
/// `value is name(arguments)`.
bool apply_test(std::string_view name, const Value& value, const Arguments& arguments);
/// The filters of lists and mappings. Fails if `name` is none of them.
Value apply_list_filter(std::string_view name, const Value& value, const Arguments& arguments);

}  // namespace trainer::tokenizer::jinja
