#pragma once

#include <nlohmann/json_fwd.hpp>

#include "framework/data/options.h"

namespace trainer::data {

/// Gives the columns that data.fields chooses their usual names, and renames any other column that
/// would decide the record's kind to "NAME (overridden)". It also reads what a table can only store
/// as text: a conversation written as JSON, and a "label" or "weight" that spells true or 1.
/// Leaves anything but an object alone. An InputError's message continues "line 3 ".
void choose_fields(nlohmann::ordered_json& record, const FieldOptions& fields);

}  // namespace trainer::data
