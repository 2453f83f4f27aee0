#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace trainer::tokenizer::jinja {

struct Token {
  enum class Kind : uint8_t {
    Text,
    PrintStart,
    TagStart,
    Close,  ///< Of either.
    Name,
    String,  ///< Without its quotes and escapes.
    Integer,
    Float,
    Operator,
    End
  };
  Kind kind;
  std::string text;
  int line;
};

/// Applies white space control, with Jinja's trim_blocks and lstrip_blocks on. `source` is UTF-8.
/// `line` follows the work, so that it is the place of a Fault.
std::vector<Token> tokenize(std::string_view source, int& line);

}  // namespace trainer::tokenizer::jinja
