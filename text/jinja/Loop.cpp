#include "text/jinja/Loop.h"

#include "support/Error.h"
#include "text/jinja/Access.h"
#include "text/jinja/Operators.h"

namespace mlac::jinja {
namespace {

Loop &loopOf(const Call &call) { return *static_cast<Loop *>(call.self.asObject()); }

constexpr Builtin kMethods[] = {{"cycle", [](const Call &call) { return loopOf(call).cycle(call); }},
                                {"changed", [](const Call &call) { return loopOf(call).changed(call); }}};

} // namespace

Loop::Loop(Workspace &space, Interpreter &interpreter, const Statement &statement, const Scope &home, Value items,
           int depth)
    : space(space), interpreter(interpreter), statement(statement), home(home), conditionScope(space, &home),
      source(items.is(Kind::Range) ? items : Value::sequence(Kind::List, iterate(space, items))), depth(depth) {
  if (statement.condition)
    admitted = space.array(source.size());
  else
    examined = known = source.size();
}

bool Loop::hasItem(int64_t position) {
  while (known <= position && examined < source.size()) {
    const Value item = source.at(examined++);
    if (interpreter.admits(statement, conditionScope, item))
      admitted[known++] = item;
  }
  return position >= 0 && position < known;
}

bool Loop::advance() {
  if (!hasItem(index + 1))
    return false;
  ++index;
  return true;
}

int64_t Loop::length() {
  hasItem(source.size());
  return known;
}

Value Loop::cycle(const Call &call) const {
  if (call.positional.empty())
    fail("'cycle' needs at least one argument");
  return call.positional[index % call.positional.size()];
}

Value Loop::changed(const Call &call) {
  const Value values = Value::sequence(Kind::Tuple, call.positional);
  return Value::boolean(!equal(space, std::exchange(lastChange, values), values));
}

Value Loop::attribute(std::string_view name) {
  if (name == "index" || name == "index0")
    return Value::integer(name == "index" ? index + 1 : index);
  if (name == "first")
    return Value::boolean(index == 0);
  if (name == "last")
    return Value::boolean(!hasItem(index + 1));
  if (name == "length")
    return Value::integer(length());
  if (name == "revindex" || name == "revindex0")
    return Value::integer(length() - (name == "revindex" ? index : index + 1));
  if (name == "depth" || name == "depth0")
    return Value::integer(name == "depth" ? depth + 1 : depth);
  if (name == "previtem" || name == "nextitem") {
    const int64_t position = name == "previtem" ? index - 1 : index + 1;
    return hasItem(position) ? itemAt(position) : Value::undefined(name);
  }
  const Builtin *method = findBuiltin(kMethods, name);
  return method ? functionValue(space, *method, Value::object(this)) : Value::undefined(name);
}

Value Loop::call(const Call &call) {
  if (!statement.recursive)
    fail("cannot call a loop that is not marked 'recursive'");
  return interpreter.callLoop(statement, home, call.bind({"iterable"})[0], depth + 1);
}

} // namespace mlac::jinja
