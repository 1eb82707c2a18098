#include "text/jinja/Interpreter.h"

#include "support/Error.h"
#include "text/jinja/Access.h"
#include "text/jinja/Builtins.h"
#include "text/jinja/Operators.h"

#include <algorithm>

namespace mlac::jinja {
namespace {

using Form = Expression::Form;

} // namespace

Value Interpreter::evaluate(const Expression &expression, const Scope &scope) {
  currentLine = expression.line;
  space.spend();
  const std::vector<ExpressionPtr> &operands = expression.operands;
  switch (expression.form) {
  case Form::Constant:
    return expression.constant;
  case Form::String:
    return Value::string(expression.text);
  case Form::Name:
    return lookUp(expression.text, scope);
  case Form::BlockText:
    return blockText;
  case Form::List:
    return Value::sequence(Kind::List, evaluateAll(operands, scope));
  case Form::Tuple:
    return Value::sequence(Kind::Tuple, evaluateAll(operands, scope));
  case Form::Dict:
    return makeDict(space, evaluateAll(operands, scope));
  case Form::Not:
    return Value::boolean(!evaluate(*operands[0], scope).isTrue());
  case Form::And:
  case Form::Or: {
    const Value left = evaluate(*operands[0], scope);
    return left.isTrue() == (expression.form == Form::Or) ? left : evaluate(*operands[1], scope);
  }
  case Form::Conditional:
    if (evaluate(*operands[1], scope).isTrue())
      return evaluate(*operands[0], scope);
    return operands.size() > 2 ? evaluate(*operands[2], scope) : Value();
  case Form::Comparison:
    return evaluateComparison(expression, scope);
  case Form::Call:
  case Form::Filter:
  case Form::Test:
    return evaluateCall(expression, scope);
  default:
    return evaluateOperation(expression, scope);
  }
}

Values Interpreter::evaluateAll(std::span<const ExpressionPtr> expressions, const Scope &scope) {
  const std::span<Value> values = space.array(expressions.size());
  for (size_t i = 0; i < values.size(); ++i)
    values[i] = evaluate(*expressions[i], scope);
  return values;
}

Value Interpreter::evaluateOperation(const Expression &expression, const Scope &scope) {
  Value operands[4];
  for (size_t i = 0; i < expression.operands.size(); ++i)
    operands[i] = evaluate(*expression.operands[i], scope);
  currentLine = expression.line;
  switch (expression.form) {
  case Form::Attribute:
    return getAttribute(space, operands[0], expression.text);
  case Form::Item:
    return getItem(space, operands[0], operands[1]);
  case Form::Slice:
    return getSlice(space, operands[0], operands[1], operands[2], operands[3]);
  case Form::Negative:
    return negate(operands[0]);
  case Form::Positive:
    return negate(negate(operands[0]));
  default:
    return calculate(space, expression.arithmetic, operands[0], operands[1]);
  }
}

Value Interpreter::evaluateComparison(const Expression &expression, const Scope &scope) {
  Value left = evaluate(*expression.operands[0], scope);
  for (size_t i = 0; i < expression.comparisons.size(); ++i) {
    const Value right = evaluate(*expression.operands[i + 1], scope);
    if (!compare(space, expression.comparisons[i], left, right))
      return Value::boolean(false);
    left = right;
  }
  return Value::boolean(true);
}

Value Interpreter::evaluateCall(const Expression &expression, const Scope &scope, Value caller) {
  const Expression &head = *expression.operands[0];
  const Value subject = expression.form == Form::Call ? evaluateCallee(head, scope) : evaluate(head, scope);
  Call call = {space, expression.form == Form::Call ? head.text : expression.text, subject, {}, {}, caller};
  evaluateArguments(std::span(expression.operands).subspan(1), scope, call);
  currentLine = expression.line;
  if (expression.form != Form::Call)
    return expression.form == Form::Filter ? applyFilter(call) : applyTest(call);
  if (!subject.is(Kind::Object))
    fail("cannot call ", subject.describe());
  return subject.asObject()->call(call);
}

void Interpreter::evaluateArguments(std::span<const ExpressionPtr> arguments, const Scope &scope, Call &call) {
  const auto special = std::ranges::find_if(arguments, &Expression::isSpecialArgument);
  call.positional = evaluateAll({arguments.begin(), special}, scope);
  for (const ExpressionPtr &argument : std::span(special, arguments.end())) {
    const Value value = evaluate(*argument->operands[0], scope);
    if (argument->form == Form::Keyword) {
      call.addKeyword(argument->text, value);
    } else if (argument->form == Form::UnpackedItems) {
      call.positional = space.join(call.positional, iterate(space, value));
    } else {
      for (const Value entry : viewOf(space, value, Kind::DictItems).items())
        call.addKeyword(entry.at(0).asText(), entry.at(1));
    }
  }
}

/// Like `evaluate`, with a better word than "undefined" for a method that is missing.
Value Interpreter::evaluateCallee(const Expression &expression, const Scope &scope) {
  if (expression.form != Form::Attribute)
    return evaluate(expression, scope);
  const Value owner = evaluate(*expression.operands[0], scope);
  currentLine = expression.line;
  const Value method = getAttribute(space, owner, expression.text);
  if (!method.is(Kind::Undefined))
    return method;
  if (isMutator(owner.kind(), expression.text))
    fail("the method ", quote(expression.text), " would change ", owner.describe(), ", which a template may not do");
  fail(owner.describe(), " has no method ", quote(expression.text));
}

Value Interpreter::lookUp(std::string_view name, const Scope &scope) {
  if (const Value *variable = scope.find(name))
    return *variable;
  const Builtin *global = findGlobal(name);
  return global ? functionValue(space, *global) : Value::undefined(name);
}

} // namespace mlac::jinja
