#pragma once

#include <cstdint>
#include <string_view>

#include <nlohmann/json_fwd.hpp>

namespace trainer {

/// Copying or printing a value recurses, so only text that is merely looked at may be Unlimited.
enum class JsonDepth : uint8_t { UpTo64, Unlimited };

inline constexpr std::string_view kJsonRemedy =
    "If the file is corrupt, download or copy it again.";

/// Whether it has more than 64 levels.
bool is_nested_too_deep(std::string_view text);

/// Throws an InputError that starts with `subject`, says where the fault is and ends with `remedy`.
nlohmann::json parse_json(std::string_view text, std::string_view subject,
                          std::string_view remedy = kJsonRemedy,
                          JsonDepth depth = JsonDepth::UpTo64);

/// The same for text that must be an object.
nlohmann::json parse_json_object(std::string_view text, std::string_view subject);

}  // namespace trainer
