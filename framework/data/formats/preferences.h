#pragma once

#include <array>

#include <nlohmann/json.hpp>

namespace trainer::data {

/// A record with "chosen" and "rejected" as two with a "prompt" and a "completion", which are both
/// strings or both lists of messages. Without a prompt, it is what the two begin with, as in TRL.
/// An InputError's message continues "line 3 ".
std::array<nlohmann::ordered_json, 2> split_preference(const nlohmann::ordered_json& record);

}  // namespace trainer::data
