#pragma once

#include "text/jinja/Interpreter.h"

namespace mlac::jinja {

/// The variable `loop`, which also feeds the `for` statement its items. As in Jinja, the statement's `if` sees an item
/// only when that is needed, so it may depend on what the body has done.
class Loop final : public Object {
public:
  Loop(Workspace &space, Interpreter &interpreter, const Statement &statement, const Scope &home, Value items,
       int depth);

  /// Moves to the next item, if there is one.
  bool advance();
  Value current() const { return itemAt(index); }
  Value cycle(const Call &call) const;
  Value changed(const Call &call);

  std::string describe() const override { return "a loop"; }
  Value attribute(std::string_view name) override;
  Value call(const Call &call) override;

private:
  bool hasItem(int64_t position);
  Value itemAt(int64_t position) const { return statement.condition ? admitted[position] : source.at(position); }
  int64_t length();

  Workspace &space;
  Interpreter &interpreter;
  const Statement &statement;
  const Scope &home;
  Scope conditionScope;
  /// A list or a range.
  Value source;
  std::span<Value> admitted;
  int64_t examined = 0, known = 0, index = -1;
  int depth;
  Value lastChange;
};

} // namespace mlac::jinja
