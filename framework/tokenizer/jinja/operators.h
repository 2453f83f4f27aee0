#pragma once

#include "framework/tokenizer/jinja/value.h"

namespace trainer::tokenizer::jinja {

/// One of + - * / // % ** ~.
Value arithmetic(std::string_view name, const Value& left, const Value& right);
/// One of == != < <= > >= in, or "not in".
bool compare(std::string_view name, const Value& left, const Value& right);

/// `object.name`, which finds a method before a key. `name` must outlive the result.
Value attribute_of(const Value& object, const std::string& name);
/// `object[key]`, which finds a key before a method.
Value item_of(const Value& object, const Value& key);
Value slice_of(const Value& object, const Value& start, const Value& stop, const Value& step);

/// Python's `%` on a string, for %s, %d and %%.
Value formatted(const Text& format, const Items& values);

}  // namespace trainer::tokenizer::jinja
