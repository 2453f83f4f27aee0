#pragma once

#include <string>
#include <string_view>

namespace trainer {

/// What a message or a record shows in place of a URL's "user:password@".
inline constexpr std::string_view kHiddenCredentials = "***@";

/// With `stand_in` in place of the user name and password of each URL. A password may hold any
/// character unescaped, so where in doubt this hides too much.
std::string hide_credentials(std::string_view text, std::string_view stand_in = kHiddenCredentials);

}  // namespace trainer
