#include "text/jinja/Interpreter.h"

#include "support/Error.h"
#include "text/jinja/Access.h"
#include "text/jinja/Loop.h"
#include "text/jinja/Printing.h"

#include <algorithm>

namespace mlac::jinja {
namespace {

using Form = Statement::Form;

class Macro final : public Object {
public:
  Macro(Interpreter &interpreter, const Statement &definition, const Scope &home)
      : interpreter(interpreter), definition(definition), home(home) {}

  std::string describe() const override { return "the macro " + quote(definition.text); }
  Value call(const Call &call) override { return interpreter.callMacro(definition, home, call); }

  Value attribute(std::string_view name) override {
    return name == "name" ? Value::string(definition.text) : Value::undefined(name);
  }

private:
  Interpreter &interpreter;
  const Statement &definition;
  const Scope &home;
};

} // namespace

TracedText Interpreter::render(const Statement &root, Values variables) {
  Scope &scope = makeScope(nullptr);
  for (size_t i = 0; i < variables.size(); i += 2)
    scope.set(variables[i].asText(), variables[i + 1]);
  run(root.body, scope);
  return std::move(output);
}

Interpreter::Flow Interpreter::run(const std::vector<Statement> &body, Scope &scope) {
  for (const Statement &statement : body)
    if (const Flow flow = run(statement, scope); flow != Flow::Onward)
      return flow;
  return Flow::Onward;
}

Interpreter::Flow Interpreter::run(const Statement &statement, Scope &scope) {
  currentLine = statement.line;
  space.spend();
  switch (statement.form) {
  case Form::Text:
    space.append(output, statement.text);
    break;
  case Form::Print:
    print(evaluate(*statement.value, scope));
    break;
  case Form::If:
    return runIf(statement, scope);
  case Form::For:
    return runLoop(statement, scope, evaluate(*statement.value, scope), 0);
  case Form::Break:
    return Flow::Break;
  case Form::Continue:
    return Flow::Continue;
  case Form::Set:
    assign(*statement.target, evaluate(*statement.value, scope), scope);
    break;
  case Form::Capture:
    return runCapture(statement, scope);
  case Form::Macro:
    scope.set(statement.text, Value::object(space.make<Macro>(*this, statement, scope)));
    break;
  case Form::CallBlock:
    print(evaluateCall(*statement.value, scope, Value::object(space.make<Macro>(*this, statement, scope))));
    break;
  case Form::Branch:
  case Form::Scope:
    return runScope(statement, scope);
  case Form::Unsupported:
    fail(statement.text, " is not supported");
  }
  return Flow::Onward;
}

void Interpreter::print(Value value) { space.append(output, toText(space, value)); }

Interpreter::Flow Interpreter::runIf(const Statement &statement, Scope &scope) {
  for (const Statement &branch : statement.body)
    if (!branch.condition || evaluate(*branch.condition, scope).isTrue())
      return run(branch.body, scope);
  return Flow::Onward;
}

Interpreter::Flow Interpreter::runLoop(const Statement &statement, const Scope &outer, Value items, int depth) {
  Loop &loop = *space.make<Loop>(space, *this, statement, outer, items, depth);
  Scope &scope = makeScope(&outer);
  // Jinja runs `else` unless the body has once been run to its end.
  bool finishedOnce = false;
  for (Flow flow = Flow::Onward; flow != Flow::Break && loop.advance();) {
    currentLine = statement.line;
    scope.clear();
    scope.set("loop", Value::object(&loop));
    assign(*statement.target, loop.current(), scope);
    flow = run(statement.body, scope);
    finishedOnce |= flow == Flow::Onward;
  }
  scope.clear();
  return finishedOnce ? Flow::Onward : run(statement.otherwise, scope);
}

bool Interpreter::admits(const Statement &loop, Scope &scope, Value item) {
  currentLine = loop.line;
  assign(*loop.target, item, scope);
  return evaluate(*loop.condition, scope).isTrue();
}

Interpreter::Flow Interpreter::runCapture(const Statement &statement, Scope &scope) {
  Scope &inner = makeScope(&scope);
  const size_t start = output.text.size();
  const Flow flow = run(statement.body, inner);
  blockText = takeOutput(start);
  if (flow != Flow::Onward)
    return flow;
  const Value value = evaluate(*statement.value, inner);
  if (statement.target)
    assign(*statement.target, value, scope);
  else
    print(value);
  return Flow::Onward;
}

Interpreter::Flow Interpreter::runScope(const Statement &statement, Scope &scope) {
  Scope &inner = makeScope(&scope);
  for (const Binding &binding : statement.bindings)
    assign(*binding.target, evaluate(*binding.value, scope), inner);
  return run(statement.body, inner);
}

Value Interpreter::takeOutput(size_t start) {
  const Value text = space.string(output, /*markup=*/false, start);
  output.truncate(start);
  return text;
}

template <class Body> Value Interpreter::captureCall(Body body) {
  if (++callDepth > kMaxCallDepth)
    fail("calls nest deeper than the limit of ", kMaxCallDepth, " levels");
  const size_t start = output.text.size();
  const int callersLine = currentLine;
  body();
  currentLine = callersLine;
  --callDepth;
  return takeOutput(start);
}

Value Interpreter::callLoop(const Statement &loop, const Scope &home, Value items, int depth) {
  return captureCall([&] { runLoop(loop, home, items, depth); });
}

Value Interpreter::callMacro(const Statement &macro, const Scope &home, const Call &call) {
  return captureCall([&] {
    Scope &scope = makeScope(&home);
    bindParameters(macro, call, scope);
    run(macro.body, scope);
  });
}

void Interpreter::bindParameters(const Statement &macro, const Call &call, Scope &scope) {
  const std::span<const Binding> parameters = macro.bindings;
  const size_t filled = std::min(call.positional.size(), parameters.size());
  if (macro.extras.varargs)
    scope.set("varargs", Value::sequence(Kind::Tuple, call.positional.subspan(filled)));
  else if (call.positional.size() > filled)
    fail("too many arguments for the macro ", quote(macro.text), ", which takes ", parameters.size());

  std::vector<Value> others;
  for (size_t i = 0; i < call.keywords.size(); i += 2) {
    const std::string_view name = call.keywords[i].asText();
    space.spendOnBytes(parameters.size() * (name.size() + 64));
    const auto isNamed = [&](const Binding &parameter) { return parameter.target->text == name; };
    if (std::ranges::any_of(parameters.subspan(filled), isNamed))
      continue;
    if (!macro.extras.kwargs)
      fail("unexpected argument ", quote(name), " for the macro ", quote(macro.text));
    others.insert(others.end(), {call.keywords[i], call.keywords[i + 1]});
  }
  if (macro.extras.kwargs)
    scope.set("kwargs", space.sequence(Kind::Dict, others));

  const bool hasCaller = !call.caller.is(Kind::Undefined);
  if (macro.extras.caller)
    scope.set("caller", hasCaller ? call.caller : Value::undefined("caller"));
  else if (hasCaller)
    fail("the macro ", quote(macro.text), " does not use 'caller'");

  // A default may use any parameter that is given, so the defaults come last.
  const auto argument = [&](size_t i) {
    return i < filled ? &call.positional[i] : call.keyword(parameters[i].target->text);
  };
  for (size_t i = 0; i < parameters.size(); ++i) {
    const Value *given = argument(i);
    scope.set(parameters[i].target->text, given ? *given : Value::undefined(parameters[i].target->text));
  }
  for (size_t i = filled; i < parameters.size(); ++i)
    if (parameters[i].value && !argument(i))
      scope.set(parameters[i].target->text, evaluate(*parameters[i].value, scope));
}

void Interpreter::assign(const Expression &target, Value value, Scope &scope) {
  if (target.form == Expression::Form::Name) {
    scope.set(target.text, value);
  } else if (target.form == Expression::Form::Tuple) {
    const Values items = unpack(space, value, target.operands.size());
    for (size_t i = 0; i < items.size(); ++i)
      assign(*target.operands[i], items[i], scope);
  } else if (const Value owner = evaluate(*target.operands[0], scope); owner.is(Kind::Object)) {
    owner.asObject()->assign(target.text, value);
  } else {
    fail("cannot set ", quote(target.text), " of ", owner.describe(), ", which is not a namespace");
  }
}

} // namespace mlac::jinja
