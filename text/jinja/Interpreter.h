#pragma once

#include "text/jinja/Call.h"
#include "text/jinja/Scope.h"
#include "text/jinja/Syntax.h"

namespace mlac::jinja {

/// Runs a template's statements and evaluates its expressions, for one render.
class Interpreter {
public:
  explicit Interpreter(Workspace &space) : space(space) {}

  /// `variables` are names and values in turn.
  TracedText render(const Statement &root, Values variables);
  /// Where it has got to, for an error. 0 before it starts.
  int line() const { return currentLine; }

  // For loops and macros, which are values that call back.
  Value callMacro(const Statement &macro, const Scope &home, const Call &call);
  Value callLoop(const Statement &loop, const Scope &home, Value items, int depth);
  /// Whether the `if` of a loop lets the item through.
  bool admits(const Statement &loop, Scope &scope, Value item);

private:
  enum class Flow { Onward, Break, Continue };

  Flow run(const std::vector<Statement> &body, Scope &scope);
  Flow run(const Statement &statement, Scope &scope);
  Flow runIf(const Statement &statement, Scope &scope);
  Flow runLoop(const Statement &statement, const Scope &outer, Value items, int depth);
  Flow runCapture(const Statement &statement, Scope &scope);
  Flow runScope(const Statement &statement, Scope &scope);
  /// Runs a call that writes text, and returns that text instead.
  template <class Body> Value captureCall(Body body);
  Value takeOutput(size_t start);
  void print(Value value);
  void assign(const Expression &target, Value value, Scope &scope);
  void bindParameters(const Statement &macro, const Call &call, Scope &scope);
  Scope &makeScope(const Scope *outer) { return *space.make<Scope>(space, outer); }

  Value evaluate(const Expression &expression, const Scope &scope);
  Values evaluateAll(std::span<const ExpressionPtr> expressions, const Scope &scope);
  Value evaluateOperation(const Expression &expression, const Scope &scope);
  Value evaluateComparison(const Expression &expression, const Scope &scope);
  Value evaluateCall(const Expression &expression, const Scope &scope, Value caller = {});
  void evaluateArguments(std::span<const ExpressionPtr> arguments, const Scope &scope, Call &call);
  Value evaluateCallee(const Expression &expression, const Scope &scope);
  Value lookUp(std::string_view name, const Scope &scope);

  Workspace &space;
  /// Captured text is written here too, and taken off the end, so that one limit covers it at any depth.
  TracedText output;
  Value blockText;
  int currentLine = 0, callDepth = 0;
};

} // namespace mlac::jinja
