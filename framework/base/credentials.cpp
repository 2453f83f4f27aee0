#include "framework/base/credentials.h"

#include <algorithm>

namespace trainer {
namespace {

constexpr std::string_view kAfterScheme = "://";

/// The length of the "user:password@" at the start of what follows a scheme, or 0.
size_t length_of_credentials(std::string_view rest) {
  rest = rest.substr(0, std::min(rest.find('\n'), rest.find(kAfterScheme)));
  const size_t last = rest.rfind('@');
  // In hf://datasets/owner/name@revision, the path begins before any colon or at sign.
  const bool has_some = last != rest.npos && rest.find_first_of(":@") < rest.find_first_of("/ ");
  return has_some ? last + 1 : 0;
}

}  // namespace

std::string hide_credentials(std::string_view text, std::string_view stand_in) {
  std::string out;
  for (size_t at = 0; (at = text.find(kAfterScheme)) != text.npos;) {
    out += text.substr(0, at + kAfterScheme.size());
    text.remove_prefix(at + kAfterScheme.size());
    const size_t length = length_of_credentials(text);
    if (length > 0) out += stand_in;
    text.remove_prefix(length);
  }
  return out.append(text);
}

}  // namespace trainer
