#include "framework/tokenizer/jinja/filters.h"
#include "framework/tokenizer/jinja/globals.h"
#include "framework/tokenizer/jinja/limits.h"
#include "framework/tokenizer/jinja/operators.h"
#include "framework/tokenizer/jinja/print.h"
#include "framework/tokenizer/jinja/syntax.h"

namespace trainer::tokenizer::jinja {
namespace {

/// The variables of the template, of a pass through a loop, or of a macro's call.
struct Scope {
  explicit Scope(const Scope* parent) : parent(parent) {}

  const Scope* parent;
  std::vector<std::pair<std::string_view, Value>> variables;
  /// Macros that are defined here watch it, since they need this scope to run.
  std::shared_ptr<const Scope*> self;

  void set(std::string_view name, Value value) {
    spend(variables.size() / 8);
    for (auto& variable : variables) {
      if (variable.first != name) continue;
      variable.second = std::move(value);
      return;
    }
    variables.emplace_back(name, std::move(value));
  }
};

enum class Flow : uint8_t { Next, Break, Continue };

class Interpreter {
 public:
  Interpreter(const Value& variables, std::chrono::year_month_day date, int& line)
      : variables_(variables), date_(date), line_(line) {}

  /// Runs a block in a scope of its own, and gives its text.
  Text capture(const Block& block, const Scope* parent) {
    Scope scope(parent);
    Text text;
    run(block, scope, text);
    return text;
  }

 private:
  Flow run(const Block& block, Scope& scope, Text& out) {
    const Deeper deeper(depth_, kMaxRunDepth);
    for (const Statement& statement : block) {
      spend(1);
      line_ = statement.line;
      if (const Flow flow = run(statement, scope, out); flow != Flow::Next) return flow;
    }
    return Flow::Next;
  }

  Flow run(const Statement& statement, Scope& scope, Text& out) {
    using enum Statement::Kind;
    const auto& [kind, line, expressions, blocks] = statement;
    switch (kind) {
      case Print:
      case Filter:
        print(value_of(statement, scope), out);
        break;
      case Set:
        bind(expressions[0], value_of(statement, scope), scope);
        break;
      case If:
        for (size_t at = 0; at < blocks.size(); ++at) {
          if (at == expressions.size() || evaluate(expressions[at], scope).is_true())
            return run(blocks[at], scope, out);
        }
        break;
      case For:
        return run_loop(statement, scope, out);
      case Macro:
        define_macro(statement, scope);
        break;
      case Generation: {
        Text text = capture(blocks[0], &scope);
        text.set_in_generation(0);
        out.append(text);
        break;
      }
      case Break:
        return Flow::Break;
      case Continue:
        return Flow::Continue;
    }
    return Flow::Next;
  }

  Value value_of(const Statement& statement, const Scope& scope) {
    if (!statement.blocks.empty()) captured_ = Value::string(capture(statement.blocks[0], &scope));
    return evaluate(statement.expressions.back(), scope);
  }

  void bind(const Expression& target, Value value, Scope& scope) {
    if (target.kind == Expression::Kind::Variable) return scope.set(target.name, std::move(value));
    if (target.kind == Expression::Kind::Attribute) {
      return assign(evaluate(target.operands[0], scope).attributes(), Value::string(target.name),
                    std::move(value));
    }
    Items items = value.iterate();
    if (items.size() != target.operands.size())
      fail("it unpacks {} values into {} names", items.size(), target.operands.size());
    for (size_t at = 0; at < items.size(); ++at)
      bind(target.operands[at], std::move(items[at]), scope);
  }

  Flow run_loop(const Statement& statement, const Scope& scope, Text& out) {
    const std::vector<Expression>& parts = statement.expressions;
    Items items = evaluate(parts[1], scope).iterate();
    const auto loop = std::make_shared<Loop>();
    size_t tested = 0;
    if (parts.size() == 2) {
      loop->items = std::exchange(items, {});
    } else {
      loop->fetch = [&] {
        while (tested < items.size()) {
          const Value& item = items[tested++];
          Scope inner(&scope);
          bind(parts[0], item, inner);
          if (!evaluate(parts[2], inner).is_true()) continue;
          loop->items.push_back(item);
          return true;
        }
        return false;
      };
    }
    // As in Jinja, the `else` block runs unless some pass reached the end of the body.
    bool has_finished_pass = false;
    for (size_t index = 0; loop->has(index); ++index) {
      loop->index = index;
      const Flow flow = run_pass(statement, loop, scope, out);
      has_finished_pass |= flow == Flow::Next;
      if (flow == Flow::Break) break;
    }
    loop->fetch = nullptr;  // A namespace may keep the loop for longer than what this refers to.
    if (has_finished_pass || statement.blocks.size() == 1) return Flow::Next;
    Scope inner(&scope);
    return run(statement.blocks[1], inner, out);
  }

  /// What a pass writes belongs to its item, if that is a message; an outer loop overrules an inner
  /// one. A loop over indices or over rebuilt messages is told by the message text that it writes.
  Flow run_pass(const Statement& statement, const std::shared_ptr<Loop>& loop, const Scope& scope,
                Text& out) {
    const Source item = loop->items[loop->index].source;
    Scope inner(&scope);
    bind(statement.expressions[0], loop->items[loop->index], inner);
    inner.set("loop", Value::loop(loop));
    const size_t start = out.size(), earlier_passes = message_passes_;
    const Flow flow = run(statement.blocks[0], inner, out);
    if (out.size() == start) return flow;
    if (item && item.field == Source::Field::Whole) {
      out.set_writer(start, item.message);
      ++message_passes_;
    } else if (message_passes_ == earlier_passes) {
      if (const Source written = out.first_source(start)) out.set_writer(start, written.message);
    }
    return flow;
  }

  void define_macro(const Statement& macro, Scope& scope) {
    if (!scope.self) scope.self = std::make_shared<const Scope*>(&scope);
    scope.set(
        macro.expressions[0].name,
        Value::function([this, &macro, home = std::weak_ptr(scope.self)](const Arguments& given) {
          if (home.expired()) fail("calling a macro outside its block is not implemented");
          return call_macro(macro, *home.lock(), given);
        }));
  }

  Value call_macro(const Statement& macro, const Scope* home, const Arguments& arguments) {
    std::vector<std::string_view> names;
    for (size_t at = 1; at < macro.expressions.size(); ++at)
      names.emplace_back(macro.expressions[at].name);
    const auto given = arguments.bind(macro.expressions[0].name, names);
    Scope scope(home);
    for (size_t at = 0; at < names.size(); ++at) {
      const Expression& parameter = macro.expressions[at + 1];
      scope.set(names[at], given[at]                    ? *given[at]
                           : parameter.operands.empty() ? Value::undefined(parameter.name)
                                                        : evaluate(parameter.operands[0], scope));
    }
    return Value::string(capture(macro.blocks[0], &scope));
  }

  Value look_up(const std::string& name, const Scope& innermost) {
    for (const Scope* scope = &innermost; scope != nullptr; scope = scope->parent) {
      spend(scope->variables.size() / 16);
      for (const auto& [known, value] : scope->variables) {
        if (known == name) return value;
      }
    }
    if (const Value* given = variables_.find(name)) return *given;
    return find_global(name, date_, namespaces_);
  }

  Value evaluate(const Expression& expression, const Scope& scope) {
    using enum Expression::Kind;
    spend(1);
    const Deeper deeper(depth_, kMaxRunDepth);
    const auto operand = [&](size_t at) { return evaluate(expression.operands[at], scope); };
    switch (expression.kind) {
      case Literal:
        return expression.literal;
      case Variable:
        return look_up(expression.name, scope);
      case Captured:
        return captured_;
      case Not:
        return Value::boolean(!operand(0).is_true());
      case And:
      case Or: {
        Value first = operand(0);
        if (first.is_true() == (expression.kind == Or)) return first;
        return operand(1);
      }
      case Conditional:
        return operand(operand(1).is_true() ? 0 : 2);
      case Comparison:
        return Value::boolean(holds(expression, scope));
      default:
        return apply(expression, scope);
    }
  }

  bool holds(const Expression& chain, const Scope& scope) {
    Value left = evaluate(chain.operands[0], scope);
    for (size_t at = 1; at < chain.operands.size(); ++at) {
      Value right = evaluate(chain.operands[at].operands[0], scope);
      line_ = chain.line;
      if (!compare(chain.operands[at].name, left, right)) return false;
      left = std::move(right);
    }
    return true;
  }

  /// For the expressions that need all of their operands.
  Value apply(const Expression& expression, const Scope& scope) {
    using enum Expression::Kind;
    const Expression::Kind kind = expression.kind;
    const bool is_collection = kind == List || kind == Tuple || kind == Mapping;
    const Value first = is_collection ? Value() : evaluate(expression.operands[0], scope);
    Arguments rest;
    for (size_t at = is_collection ? 0 : 1; at < expression.operands.size(); ++at) {
      const Expression& operand = expression.operands[at];
      if (operand.kind == Keyword) {
        rest.named.emplace_back(operand.name, evaluate(operand.operands[0], scope));
      } else if (operand.kind == Spread) {
        spread(operand.name, evaluate(operand.operands[0], scope), rest);
      } else {
        rest.positional.push_back(evaluate(operand, scope));
      }
    }
    line_ = expression.line;
    return operate(expression, first, rest);
  }

  static void spread(std::string_view stars, const Value& value, Arguments& arguments) {
    if (stars == "*") {
      for (Value& item : value.iterate()) arguments.positional.push_back(std::move(item));
      return;
    }
    for (const auto& [name, item] : value.entries()) {
      spend_on_bytes(name.text().size());
      arguments.named.emplace_back(name.bytes(), item);
    }
  }

  static Value operate(const Expression& expression, const Value& first, Arguments& rest) {
    using enum Expression::Kind;
    const std::string& name = expression.name;
    Items& others = rest.positional;
    switch (expression.kind) {
      case Attribute:
        return attribute_of(first, name);
      case Item:
        return item_of(first, others[0]);
      case Slice:
        return slice_of(first, others[0], others[1], others[2]);
      case Call:
        return first.call(rest);
      case Filter:
        return apply_filter(name, first, rest);
      case Test:
        return Value::boolean(apply_test(name, first, rest));
      case Sign:
        first.as_real();
        return arithmetic("*", Value::integer(name == "-" ? -1 : 1), first);
      case Arithmetic:
        return arithmetic(name, first, others[0]);
      case Mapping: {
        Entries entries;
        for (size_t at = 0; at < others.size(); at += 2)
          assign(entries, others[at], others[at + 1]);
        return Value::mapping(std::move(entries));
      }
      default:
        return Value::sequence(std::move(others),
                               expression.kind == List ? Type::List : Type::Tuple);
    }
  }

  const Value& variables_;
  std::chrono::year_month_day date_;
  std::deque<Entries> namespaces_;
  int& line_;
  int depth_ = 0;
  size_t message_passes_ = 0;  ///< Those that wrote something.
  Value captured_;
};

}  // namespace

Text interpret(const Program& program, const Value& variables, std::chrono::year_month_day date,
               int& line) {
  return Interpreter(variables, date, line).capture(program.body, nullptr);
}

}  // namespace trainer::tokenizer::jinja
