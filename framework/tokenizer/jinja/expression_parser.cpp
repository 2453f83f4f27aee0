#include "framework/tokenizer/jinja/expression_parser.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "framework/tokenizer/jinja/limits.h"

namespace trainer::tokenizer::jinja {
namespace {

using Kind = Expression::Kind;

/// A level of brackets takes a dozen calls, so fewer are allowed than levels of the tree.
constexpr int kMaxBrackets = 64;

struct Level {
  Kind kind;
  std::array<std::string_view, 4> operators;
};
/// The loosest first. All group from the left, even `**`.
constexpr std::array kLevels{
    Level{Kind::Or, {"or"}},        Level{Kind::And, {"and"}},
    Level{Kind::Comparison, {}},    Level{Kind::Arithmetic, {"+", "-"}},
    Level{Kind::Arithmetic, {"~"}}, Level{Kind::Arithmetic, {"*", "/", "//", "%"}},
    Level{Kind::Arithmetic, {"**"}}};
constexpr size_t kAdditionLevel = 3;

}  // namespace

ExpressionParser::ExpressionParser(std::vector<Token> tokens, int& line)
    : tokens_(std::move(tokens)), line_(line) {}

const Token& ExpressionParser::peek(size_t ahead) const {
  return tokens_[std::min(at_ + ahead, tokens_.size() - 1)];
}

const Token& ExpressionParser::next() {
  const Token& token = peek();
  ++at_;
  line_ = token.line;
  return token;
}

bool ExpressionParser::is_at(std::string_view word, size_t ahead) const {
  const Token& token = peek(ahead);
  return (token.kind == Token::Kind::Name || token.kind == Token::Kind::Operator) &&
         token.text == word;
}

bool ExpressionParser::accept(std::string_view word) {
  if (!is_at(word)) return false;
  next();
  return true;
}

void ExpressionParser::unexpected(std::string_view wanted) const {
  line_ = peek().line;
  fail("it has '{}' where {} should be", peek().text.substr(0, 40), wanted);
}

void ExpressionParser::expect(std::string_view word) {
  if (!accept(word)) unexpected(fmt::format("'{}'", word));
}

std::string ExpressionParser::expect_name() {
  if (peek().kind != Token::Kind::Name) unexpected("a name");
  return next().text;
}

void ExpressionParser::expect_close() {
  if (peek().kind != Token::Kind::Close) unexpected("the end of the tag");
  next();
}

Expression ExpressionParser::make(Kind kind, std::string name, Expression* first) const {
  Expression made{.kind = kind, .line = line_, .name = std::move(name)};
  if (first != nullptr) attach(made, std::move(*first));
  return made;
}

void ExpressionParser::attach(Expression& parent, Expression operand) {
  parent.height = std::max(parent.height, operand.height + 1);
  if (parent.height > kMaxNesting)
    fail("an expression nests more than {} levels deep, which is the limit", kMaxNesting);
  parent.operands.push_back(std::move(operand));
}

Expression ExpressionParser::constant(Value value) const {
  return {.kind = Kind::Literal, .line = line_, .literal = std::move(value)};
}

Expression ExpressionParser::expression() {
  const Deeper deeper(depth_, kMaxBrackets);
  Expression value = binary(0);
  while (accept("if")) {
    value = make(Kind::Conditional, {}, &value);
    attach(value, binary(0));
    attach(value, accept("else") ? expression() : constant({}));
  }
  return value;
}

Expression ExpressionParser::expression_list(bool with_conditional) {
  Expression value = with_conditional ? expression() : binary(0);
  if (!is_at(",")) return value;
  value = make(Kind::Tuple, {}, &value);
  while (accept(",") && peek().kind != Token::Kind::Close && !is_at(")"))
    attach(value, with_conditional ? expression() : binary(0));
  return value;
}

Expression ExpressionParser::target() {
  const Deeper deeper(depth_, kMaxBrackets);
  const auto one = [this] {
    if (accept("(")) {
      Expression inner = target();
      expect(")");
      return inner;
    }
    Expression variable = make(Kind::Variable, expect_name());
    return accept(".") ? make(Kind::Attribute, expect_name(), &variable) : variable;
  };
  Expression first = one();
  if (!is_at(",")) return first;
  Expression all = make(Kind::Tuple, {}, &first);
  while (accept(",")) attach(all, one());
  return all;
}

Expression ExpressionParser::binary(size_t level) {
  if (level == kLevels.size()) return unary(true);
  const auto& [kind, operators] = kLevels[level];
  if (kind == Kind::Comparison) return comparison();
  Expression value = binary(level + 1);
  while (std::ranges::any_of(operators, [this](auto word) { return is_at(word); })) {
    value = make(kind, next().text, &value);
    attach(value, binary(level + 1));
  }
  return value;
}

Expression ExpressionParser::comparison() {
  if (accept("not")) {
    const Deeper deeper(depth_, kMaxBrackets);
    Expression operand = comparison();
    return make(Kind::Not, {}, &operand);
  }
  constexpr std::array kOperators{"==", "!=", "<", "<=", ">", ">=", "in"};
  Expression value = binary(kAdditionLevel);
  for (bool is_first = true;; is_first = false) {
    const bool is_negated = is_at("not") && is_at("in", 1) && accept("not");
    if (std::ranges::none_of(kOperators, [this](auto word) { return is_at(word); })) return value;
    std::string name = (is_negated ? "not " : "") + next().text;
    if (is_first) value = make(Kind::Comparison, {}, &value);
    Expression right = binary(kAdditionLevel);
    attach(value, make(Kind::Keyword, std::move(name), &right));
  }
}

Expression ExpressionParser::unary(bool with_filters) {
  Expression value;
  if (is_at("-") || is_at("+")) {
    const Deeper deeper(depth_, kMaxBrackets);
    value = make(Kind::Sign, next().text);
    attach(value, unary(false));
  } else {
    value = postfix(primary());
  }
  while (with_filters && (is_at("|") || is_at("is")))
    value = next().text == "|" ? filter(std::move(value)) : test(std::move(value));
  return value;
}

Expression ExpressionParser::primary() {
  const Token::Kind kind = peek().kind;
  if (kind == Token::Kind::Integer || kind == Token::Kind::Float) return number();
  if (kind == Token::Kind::String) {
    std::string text;
    while (peek().kind == Token::Kind::String) text += next().text;
    return constant(Value::string(text));
  }
  if (accept("true") || accept("True")) return constant(Value::boolean(true));
  if (accept("false") || accept("False")) return constant(Value::boolean(false));
  if (accept("none") || accept("None")) return constant(Value::none());
  if (kind == Token::Kind::Name) {
    reads_date_ |= is_at("strftime_now");
    return make(Kind::Variable, next().text);
  }
  if (accept("[")) return collection(Kind::List, "]");
  if (accept("{")) return collection(Kind::Mapping, "}");
  if (!accept("(")) unexpected("a value");
  Expression inner = is_at(")") ? make(Kind::Tuple) : expression_list(true);
  expect(")");
  return inner;
}

Expression ExpressionParser::number() {
  const Token& token = next();
  const char *begin = token.text.data(), *end = begin + token.text.size();
  int64_t integer = 0;
  double real = 0;
  const bool is_integer = token.kind == Token::Kind::Integer;
  if ((is_integer ? std::from_chars(begin, end, integer) : std::from_chars(begin, end, real)).ec !=
      std::errc()) {
    fail("a number does not fit in 64 bits");
  }
  return constant(is_integer ? Value::integer(integer) : Value::real(real));
}

Expression ExpressionParser::collection(Kind kind, std::string_view close) {
  Expression all = make(kind);
  while (!accept(close)) {
    attach(all, expression());
    if (kind == Kind::Mapping) {
      expect(":");
      attach(all, expression());
    }
    if (!is_at(close)) expect(",");
  }
  return all;
}

Expression ExpressionParser::postfix(Expression value) {
  while (true) {
    if (accept("[")) {
      value = subscript(std::move(value));
    } else if (is_at("(")) {
      value = make(Kind::Call, {}, &value);
      read_arguments(value);
    } else if (!accept(".")) {
      return value;
    } else if (peek().kind == Token::Kind::Integer) {
      value = make(Kind::Item, {}, &value);
      attach(value, number());
    } else {
      value = make(Kind::Attribute, expect_name(), &value);
    }
  }
}

Expression ExpressionParser::subscript(Expression value) {
  Expression result = make(Kind::Item, {}, &value);
  attach(result, is_at(":") ? constant(Value::none()) : expression());
  if (is_at(":")) {
    result.kind = Kind::Slice;
    for (int part = 0; part < 2; ++part) {
      const bool is_given = accept(":") && !is_at(":") && !is_at("]");
      attach(result, is_given ? expression() : constant(Value::none()));
    }
  }
  expect("]");
  return result;
}

Expression ExpressionParser::filter(Expression value) {
  Expression call = make(Kind::Filter, expect_name(), &value);
  if (is_at("(")) read_arguments(call);
  return call;
}

Expression ExpressionParser::test(Expression value) {
  const bool is_negated = accept("not");
  Expression call = make(Kind::Test, expect_name(), &value);
  const Token::Kind kind = peek().kind;
  const bool has_bare_argument = (kind >= Token::Kind::Name && kind <= Token::Kind::Float &&
                                  !is_at("else") && !is_at("or") && !is_at("and")) ||
                                 is_at("[") || is_at("{");
  if (is_at("(")) {
    read_arguments(call);
  } else if (has_bare_argument) {
    attach(call, postfix(primary()));
  }
  return is_negated ? make(Kind::Not, {}, &call) : call;
}

void ExpressionParser::read_arguments(Expression& call) {
  expect("(");
  while (!accept(")")) {
    if (is_at("*") || is_at("**")) {
      Expression spread = make(Kind::Spread, next().text);
      attach(spread, expression());
      attach(call, std::move(spread));
    } else if (peek().kind == Token::Kind::Name && is_at("=", 1)) {
      Expression keyword = make(Kind::Keyword, next().text);
      next();
      attach(keyword, expression());
      attach(call, std::move(keyword));
    } else {
      attach(call, expression());
    }
    if (!is_at(")")) expect(",");
  }
}

}  // namespace trainer::tokenizer::jinja
