#pragma once

#include "text/jinja/TokenCursor.h"

namespace mlac::jinja {

/// Jinja's grammar of expressions. It binds `~` more tightly than `+`, and a filter more tightly than any binary
/// operator.
class ExpressionParser {
public:
  explicit ExpressionParser(TokenCursor &cursor) : cursor(cursor) {}

  ExpressionPtr expression();
  /// An expression, or a tuple without parentheses.
  ExpressionPtr expressions() { return tuple(&ExpressionParser::expression); }
  /// The same, but it leaves an `if` to the `for` statement.
  ExpressionPtr loopSource() { return tuple(&ExpressionParser::disjunction); }
  /// What is assigned to: a name, an attribute of a namespace, or a tuple of targets.
  ExpressionPtr targets() { return tuple(&ExpressionParser::target); }
  ExpressionPtr name();
  ExpressionPtr blockText() { return node(Expression::Form::BlockText); }
  /// `name(arguments)`, after the bar.
  ExpressionPtr filter(ExpressionPtr input);

private:
  using Form = Expression::Form;

  ExpressionPtr node(Form form, ExpressionPtr first = nullptr);
  ExpressionPtr constant(Value value);
  void add(Expression &parent, ExpressionPtr operand);

  ExpressionPtr tuple(ExpressionPtr (ExpressionParser::*element)());
  ExpressionPtr target();
  ExpressionPtr disjunction();
  ExpressionPtr conjunction();
  ExpressionPtr negation();
  ExpressionPtr comparison();
  ExpressionPtr arithmetic(int leastPrecedence);
  ExpressionPtr filtered();
  ExpressionPtr unary();
  ExpressionPtr postfix(ExpressionPtr value);
  ExpressionPtr primary();
  ExpressionPtr word();
  ExpressionPtr number();
  ExpressionPtr collection(Form form, std::string_view closer);
  ExpressionPtr attribute(ExpressionPtr value);
  ExpressionPtr subscript(ExpressionPtr value);
  ExpressionPtr test(ExpressionPtr input);
  ExpressionPtr argument();
  ExpressionPtr withArguments(ExpressionPtr call);

  TokenCursor &cursor;
};

} // namespace mlac::jinja
