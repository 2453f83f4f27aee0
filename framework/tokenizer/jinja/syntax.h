#pragma once

// A parsed template, and what makes and runs one.

#include <chrono>

#include "framework/tokenizer/jinja/value.h"

namespace trainer::tokenizer::jinja {

struct Expression {
  enum class Kind : uint8_t {
    Literal,
    Variable,
    List,
    Tuple,
    Mapping,    ///< Keys and values in turn.
    Attribute,  ///< The object.
    Item,       ///< The object and the key.
    Slice,      ///< The object, start, stop and step.
    Call,       ///< The function, then the arguments.
    Filter,     ///< The value, then the arguments.
    Test,       ///< The same.
    Keyword,    ///< An argument's value, or the right side of a comparison under its operator.
    Spread,     ///< Arguments after `*` or `**`.
    Captured,   ///< The text of the block that is being filtered.
    Not,
    Sign,
    And,
    Or,
    Arithmetic,   ///< Also `~`.
    Comparison,   ///< The first operand, then Keywords.
    Conditional,  ///< The value, the condition and the alternative.
  };
  Kind kind = Kind::Literal;
  int line = 0;
  int height = 0;
  std::string name;  ///< Or the operator.
  Value literal;
  std::vector<Expression> operands;
};

struct Statement;
using Block = std::vector<Statement>;

struct Statement {
  enum class Kind : uint8_t {
    Print,   ///< The value.
    If,      ///< The conditions, each with its block, and then maybe the `else` block.
    For,     ///< The target, the items and maybe a condition; the body and the `else` block.
    Set,     ///< The target and the value, which may filter the text of a block.
    Filter,  ///< The value, which filters the text of its block.
    Macro,   ///< A Variable, then for each parameter a Keyword with its default, if any.
    Generation,
    Break,
    Continue,
  };
  Kind kind = Kind::Print;
  int line = 0;
  std::vector<Expression> expressions;
  std::vector<Block> blocks;
};

struct Program {
  Block body;
  bool has_generation_blocks = false;
  bool reads_date = false;
};

/// In both, `line` follows the work, so that it is the place of a Fault. `variables` is a mapping.
Program parse(std::string_view source, int& line);
Text interpret(const Program& program, const Value& variables, std::chrono::year_month_day date,
               int& line);

}  // namespace trainer::tokenizer::jinja
