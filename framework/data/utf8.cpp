#include "framework/data/utf8.h"

#include <algorithm>
#include <array>

#include <utf8proc.h>

#include "framework/config/error.h"

namespace trainer::data {

char32_t next_code_point(std::string_view text, size_t& at) {
  const auto* bytes = reinterpret_cast<const utf8proc_uint8_t*>(text.data() + at);
  utf8proc_int32_t code_point = 0;
  const auto length = utf8proc_iterate(bytes, std::ssize(text) - at, &code_point);
  if (length <= 0) {
    reject("{}: the byte 0x{:02X} is not valid UTF-8. Save the text as UTF-8.",
           position_in(text, at), *bytes);
  }
  at += length;
  return code_point;
}

std::string to_utf8(char32_t code_point) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  return {bytes.data(), bytes.data() + utf8proc_encode_char(code_point, bytes.data())};
}

std::string position_in(std::string_view text, size_t at) {
  const std::string_view before = text.substr(0, at);
  const std::string_view line = before.substr(before.rfind('\n') + 1);
  const auto starts_code_point = [](char byte) { return (byte & 0xC0) != 0x80; };
  return fmt::format("line {}, column {}", std::ranges::count(before, '\n') + 1,
                     std::ranges::count_if(line, starts_code_point) + 1);
}

}  // namespace trainer::data
