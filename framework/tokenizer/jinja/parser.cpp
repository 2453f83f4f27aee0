// The grammar of tags and blocks.

#include <algorithm>

#include "framework/tokenizer/jinja/expression_parser.h"
#include "framework/tokenizer/jinja/limits.h"

namespace trainer::tokenizer::jinja {
namespace {

using Kind = Statement::Kind;
using Words = std::initializer_list<std::string_view>;

class Parser {
 public:
  Parser(std::string_view source, int& line) : in_(tokenize(source, line), line), line_(line) {}

  Program run() && {
    Block body = block({});
    return {std::move(body), has_generation_blocks_, in_.reads_date()};
  }

 private:
  /// Stops before the name of a tag among `ends`. Without any, it reads to the end.
  Block block(Words ends) {
    const Deeper deeper(depth_, kMaxNesting);
    const int first_line = line_;
    Block statements;
    while (true) {
      const Token& token = in_.next();
      if (token.kind == Token::Kind::End) {
        if (ends.size() == 0) return statements;
        line_ = first_line;
        fail("a block lacks its '{}'", *ends.begin());
      }
      if (token.kind == Token::Kind::TagStart &&
          std::ranges::any_of(ends, [this](auto word) { return in_.is_at(word); })) {
        return statements;
      }
      Statement& statement = statements.emplace_back(Statement{.line = token.line});
      if (token.kind == Token::Kind::Text) {
        statement.expressions.push_back({.line = token.line, .literal = Value::string(token.text)});
        continue;
      }
      if (token.kind == Token::Kind::PrintStart) {
        statement.expressions.push_back(in_.expression_list(true));
      } else {
        read_tag(in_.expect_name(), statement);
      }
      in_.expect_close();
    }
  }

  /// Ends the open tag and adds its block. Gives the name of the tag that ends that.
  std::string add_block(Statement& statement, Words ends) {
    in_.accept(":");
    in_.expect_close();
    statement.blocks.push_back(block(ends));
    return in_.expect_name();
  }

  /// For a block that runs as a function of its own, which `break` cannot leave.
  void add_closed_block(Statement& statement, std::string_view end) {
    const bool was_in_loop = std::exchange(in_loop_, false);
    add_block(statement, {end});
    in_loop_ = was_in_loop;
  }

  void read_tag(const std::string& name, Statement& statement) {
    if (name == "if") return read_if(statement);
    if (name == "for") return read_for(statement);
    if (name == "set") return read_set(statement);
    if (name == "macro") return read_macro(statement);
    if (name == "filter") {
      statement.kind = Kind::Filter;
      statement.expressions.push_back(filters(in_.filter(in_.make(Expression::Kind::Captured))));
      add_closed_block(statement, "endfilter");
    } else if (name == "generation") {
      statement.kind = Kind::Generation;
      has_generation_blocks_ = true;
      add_closed_block(statement, "endgeneration");
    } else if (name == "break" || name == "continue") {
      if (!in_loop_) fail("'{}' is not directly inside a loop", name);
      statement.kind = name == "break" ? Kind::Break : Kind::Continue;
    } else if (name.starts_with("end") || name == "else" || name == "elif") {
      fail("the tag '{}' does not belong to the open block", name);
    } else {
      fail("the tag '{}' is not implemented", name);
    }
  }

  void read_if(Statement& statement) {
    statement.kind = Kind::If;
    std::string end = "elif";
    while (end == "elif") {
      statement.expressions.push_back(in_.expression_list(false));
      end = add_block(statement, {"endif", "elif", "else"});
    }
    if (end == "else") add_block(statement, {"endif"});
  }

  void read_for(Statement& statement) {
    statement.kind = Kind::For;
    statement.expressions.push_back(in_.target());
    in_.expect("in");
    statement.expressions.push_back(in_.expression_list(false));
    if (in_.accept("if")) statement.expressions.push_back(in_.expression());
    if (in_.accept("recursive")) fail("a 'recursive' loop is not implemented");
    const bool was_in_loop = std::exchange(in_loop_, true);
    const std::string end = add_block(statement, {"endfor", "else"});
    in_loop_ = was_in_loop;
    if (end == "else") add_block(statement, {"endfor"});
  }

  void read_set(Statement& statement) {
    statement.kind = Kind::Set;
    statement.expressions.push_back(in_.target());
    if (in_.accept("=")) return statement.expressions.push_back(in_.expression_list(true));
    statement.expressions.push_back(filters(in_.make(Expression::Kind::Captured)));
    add_closed_block(statement, "endset");
  }

  void read_macro(Statement& statement) {
    statement.kind = Kind::Macro;
    statement.expressions.push_back(in_.make(Expression::Kind::Variable, in_.expect_name()));
    in_.expect("(");
    while (!in_.accept(")")) {
      Expression parameter = in_.make(Expression::Kind::Keyword, in_.expect_name());
      if (in_.accept("=")) ExpressionParser::attach(parameter, in_.expression());
      statement.expressions.push_back(std::move(parameter));
      if (!in_.is_at(")")) in_.expect(",");
    }
    add_closed_block(statement, "endmacro");
  }

  Expression filters(Expression value) {
    while (in_.accept("|")) value = in_.filter(std::move(value));
    return value;
  }

  ExpressionParser in_;
  int& line_;
  int depth_ = 0;
  bool in_loop_ = false, has_generation_blocks_ = false;
};

}  // namespace

Program parse(std::string_view source, int& line) { return Parser(source, line).run(); }

}  // namespace trainer::tokenizer::jinja
