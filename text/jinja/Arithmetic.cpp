#include "text/jinja/Operators.h"

#include "support/Error.h"
#include "text/jinja/Formatting.h"
#include "text/jinja/Printing.h"
#include "text/jinja/Strings.h"

#include <algorithm>
#include <cmath>

namespace mlac::jinja {
namespace {

__extension__ using Wide = __int128;

int64_t narrow(Wide value) {
  if (value != static_cast<int64_t>(value))
    fail("arithmetic on integers beyond 64 bits is not supported");
  return static_cast<int64_t>(value);
}

int64_t power(int64_t base, int64_t exponent) {
  int64_t result = 1;
  for (; exponent > 0; exponent /= 2) {
    if (exponent % 2 == 1)
      result = narrow(Wide{result} * base);
    if (exponent > 1)
      base = narrow(Wide{base} * base);
  }
  return result;
}

/// Python's remainder has the sign of the divisor.
template <class Number> Number towardsDivisor(Number remainder, Number divisor) {
  return remainder != 0 && (remainder < 0) != (divisor < 0) ? remainder + divisor : remainder;
}

int64_t calculateIntegers(Arithmetic operation, Wide left, Wide right) {
  switch (operation) {
  case Arithmetic::Add:
    return narrow(left + right);
  case Arithmetic::Subtract:
    return narrow(left - right);
  case Arithmetic::Multiply:
    return narrow(left * right);
  case Arithmetic::FloorDivide:
    return narrow((left - towardsDivisor(left % right, right)) / right);
  case Arithmetic::Modulo:
    return narrow(towardsDivisor(left % right, right));
  default:
    return power(narrow(left), narrow(right));
  }
}

double calculateFloats(Arithmetic operation, double left, double right) {
  switch (operation) {
  case Arithmetic::Add:
    return left + right;
  case Arithmetic::Subtract:
    return left - right;
  case Arithmetic::Multiply:
    return left * right;
  case Arithmetic::Divide:
    return left / right;
  case Arithmetic::FloorDivide: {
    const double exact = std::fmod(left, right);
    const double quotient = (left - exact) / right - (towardsDivisor(exact, right) != exact ? 1 : 0);
    // It is whole but for rounding. A half goes down.
    const double below = std::floor(quotient);
    return std::copysign(quotient - below > 0.5 ? below + 1 : below, left / right);
  }
  case Arithmetic::Modulo:
    return std::copysign(towardsDivisor(std::fmod(left, right), right), right);
  default:
    const double result = std::pow(left, right);
    if (!std::isfinite(result) && std::isfinite(left) && std::isfinite(right))
      fail("the power is not a finite real number");
    return result;
  }
}

Value calculateNumbers(Arithmetic operation, Value left, Value right) {
  const bool divides =
      operation == Arithmetic::Divide || operation == Arithmetic::FloorDivide || operation == Arithmetic::Modulo;
  if (divides && !right.isTrue())
    fail("division by zero");
  const bool isFraction = operation == Arithmetic::Divide || (operation == Arithmetic::Power && right.asNumber() < 0);
  if (left.isInteger() && right.isInteger() && !isFraction)
    return Value::integer(calculateIntegers(operation, left.asInteger(), right.asInteger()));
  return Value::real(calculateFloats(operation, left.asFloat(), right.asFloat()));
}

Value addStrings(Workspace &space, Value left, Value right) {
  const bool markup = left.isMarkup() || right.isMarkup();
  if (markup) {
    left = escapeHtml(space, left);
    right = escapeHtml(space, right);
  }
  return Value::string(space.join(left.asText(), right.asText()), markup);
}

Value repeatSequence(Workspace &space, Value sequence, int64_t times) {
  if (sequence.is(Kind::String))
    return Value::string(repeat(space, sequence.asText(), times), sequence.isMarkup());
  const Values items = sequence.items();
  const std::span<Value> result = space.array(items.size() * std::clamp<int64_t>(times, 0, INT32_MAX));
  for (size_t i = 0; i < result.size(); ++i)
    result[i] = items[i % items.size()];
  return Value::sequence(sequence.kind(), result);
}

bool isRepeatable(Value value) { return value.is(Kind::String) || value.isListOrTuple(); }

} // namespace

Value calculate(Workspace &space, Arithmetic operation, Value left, Value right) {
  if (operation == Arithmetic::Concatenate)
    return Value::string(space.join(toText(space, left), toText(space, right)));
  if (left.isNumber() && right.isNumber())
    return calculateNumbers(operation, left, right);
  if (operation == Arithmetic::Add && left.kind() == right.kind()) {
    if (left.is(Kind::String))
      return addStrings(space, left, right);
    if (left.isListOrTuple())
      return Value::sequence(left.kind(), space.join(left.items(), right.items()));
  }
  if (operation == Arithmetic::Multiply && isRepeatable(left) && right.isInteger())
    return repeatSequence(space, left, right.asInteger());
  if (operation == Arithmetic::Multiply && left.isInteger() && isRepeatable(right))
    return repeatSequence(space, right, left.asInteger());
  if (operation == Arithmetic::Modulo && left.is(Kind::String))
    return formatWithPercent(space, left, right);
  const std::string_view symbol = kArithmeticSymbols[static_cast<int>(operation)].word;
  fail("cannot apply ", quote(symbol), " to ", left.describe(), " and ", right.describe());
}

Value negate(Value number) {
  return number.isInteger() ? Value::integer(narrow(-Wide{number.asInteger()})) : Value::real(-number.asFloat());
}

} // namespace mlac::jinja
