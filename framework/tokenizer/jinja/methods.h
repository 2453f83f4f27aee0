#pragma once

// The methods of Python's strings, lists and mappings.

#include "framework/tokenizer/jinja/value.h"

namespace trainer::tokenizer::jinja {

/// The bound method, if Python has one of that name. One that we lack fails when it is called.
std::optional<Value> method_of(const Value& object, std::string_view name);
Value call_method(const Value& object, std::string_view name, const Arguments& arguments);

/// A string that is marked as safe if `original` is.
Value like(const Value& original, Text text);

}  // namespace trainer::tokenizer::jinja
