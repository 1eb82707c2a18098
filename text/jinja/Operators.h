// Python's operators.
#pragma once

#include "text/jinja/Syntax.h"
#include "text/jinja/Workspace.h"

namespace mlac::jinja {

Value calculate(Workspace &space, Arithmetic operation, Value left, Value right);
Value negate(Value number);

bool compare(Workspace &space, Comparison comparison, Value left, Value right);
bool equal(Workspace &space, Value left, Value right);
/// Python's `is`.
bool identical(Value left, Value right);

/// The items in the order of their keys. Those with equal keys stay in order.
Values sortBy(Workspace &space, Values items, Values keys, bool descending);

} // namespace mlac::jinja
