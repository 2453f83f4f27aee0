#pragma once

#include "framework/tokenizer/jinja/lexer.h"
#include "framework/tokenizer/jinja/syntax.h"

namespace trainer::tokenizer::jinja {

/// A cursor over tokens, and the grammar of what stands inside tags.
class ExpressionParser {
 public:
  ExpressionParser(std::vector<Token> tokens, int& line);

  const Token& peek(size_t ahead = 0) const;
  const Token& next();
  /// These three take a name or an operator.
  bool is_at(std::string_view word, size_t ahead = 0) const;
  bool accept(std::string_view word);
  void expect(std::string_view word);
  std::string expect_name();
  void expect_close();

  Expression expression();
  /// With commas it is a tuple. In `if` and `for` tags, it has no conditional of its own.
  Expression expression_list(bool with_conditional);
  /// What `for` or `set` assigns to.
  Expression target();
  /// One filter, whose name is next.
  Expression filter(Expression value);
  Expression make(Expression::Kind kind, std::string name = {}, Expression* first = nullptr) const;
  /// Adds an operand, within the limit on nesting.
  static void attach(Expression& parent, Expression operand);

  bool reads_date() const { return reads_date_; }

 private:
  [[noreturn]] void unexpected(std::string_view wanted) const;
  Expression constant(Value value) const;
  Expression binary(size_t level);
  Expression comparison();
  Expression unary(bool with_filters);
  Expression primary();
  Expression number();
  Expression collection(Expression::Kind kind, std::string_view close);
  Expression postfix(Expression value);
  Expression subscript(Expression value);
  Expression test(Expression value);
  void read_arguments(Expression& call);

  std::vector<Token> tokens_;
  size_t at_ = 0;
  int& line_;
  int depth_ = 0;
  bool reads_date_ = false;
};

}  // namespace trainer::tokenizer::jinja
