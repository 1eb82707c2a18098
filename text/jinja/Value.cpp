#include "text/jinja/Value.h"

#include "support/Error.h"
#include "text/jinja/Unicode.h"

namespace mlac::jinja {

Value Value::undefined(std::string_view name) {
  Value result(Kind::Undefined, name.size());
  result.payload.text = name.data();
  return result;
}

Value Value::boolean(bool value) {
  Value result(Kind::Boolean, 0);
  result.payload.integer = value ? 1 : 0;
  return result;
}

Value Value::integer(int64_t value) {
  Value result(Kind::Integer, 0);
  result.payload.integer = value;
  return result;
}

Value Value::unsignedInteger(uint64_t value) {
  Value result = integer(static_cast<int64_t>(value));
  result.marked = result.payload.integer < 0;
  return result;
}

Value Value::real(double value) {
  Value result(Kind::Float, 0);
  result.payload.real = value;
  return result;
}

Value Value::string(std::string_view text, bool markup) {
  Value result(Kind::String, text.size());
  result.marked = markup;
  result.payload.text = text.empty() ? "" : text.data();
  return result;
}

Value Value::sequence(Kind kind, Values items) {
  Value result(kind, items.size());
  result.payload.items = items.data();
  return result;
}

Value Value::range(const Range *range, int64_t length) {
  Value result(Kind::Range, length);
  result.payload.range = range;
  return result;
}

Value Value::generator(Values *unread) {
  Value result(Kind::Generator, 0);
  result.payload.unread = unread;
  return result;
}

Value Value::object(Object *object) {
  Value result(Kind::Object, 0);
  result.payload.object = object;
  return result;
}

bool Value::isTrue() const {
  if (isNumber())
    return is(Kind::Float) ? payload.real != 0 : payload.integer != 0;
  return is(Kind::Generator) || is(Kind::Object) || (!is(Kind::Undefined) && count > 0);
}

int64_t Value::asInteger() const {
  if (!isInteger())
    fail("expected an integer, not ", describe());
  if (marked)
    fail("arithmetic on integers beyond 64 bits is not supported");
  return payload.integer;
}

long double Value::asNumber() const {
  if (is(Kind::Float))
    return payload.real;
  if (!isInteger())
    fail("expected a number, not ", describe());
  if (marked)
    return static_cast<uint64_t>(payload.integer);
  return payload.integer;
}

std::string_view Value::asText() const {
  if (!is(Kind::String))
    fail("expected a string, not ", describe());
  return {payload.text, count};
}

Value Value::at(int64_t index) const {
  if (!is(Kind::Range))
    return payload.items[index];
  // The item fits in 64 bits, though the product alone may not.
  return integer(static_cast<int64_t>(bounds().start + static_cast<uint64_t>(index) * bounds().step));
}

std::string Value::describe() const {
  switch (type) {
  case Kind::Undefined:
    return count == 0 ? "an undefined value" : "the undefined " + quote({payload.text, count});
  case Kind::None:
    return "none";
  case Kind::Boolean:
    return "a boolean";
  case Kind::Integer:
    return "an integer";
  case Kind::Float:
    return "a float";
  case Kind::String:
    return "a string";
  case Kind::List:
    return "a list";
  case Kind::Tuple:
    return "a tuple";
  case Kind::Dict:
    return "a dict";
  case Kind::DictKeys:
  case Kind::DictValues:
  case Kind::DictItems:
    return "a view of a dict";
  case Kind::Range:
    return "a range";
  case Kind::Generator:
    return "a generator";
  case Kind::Object:
    break;
  }
  return payload.object->describe();
}

void Object::assign(std::string_view name, Value) {
  fail("cannot set ", quote(name), " of ", describe(), ", which is not a namespace");
}

Value Object::call(const Call &) { fail("cannot call ", describe()); }

std::string quote(std::string_view text) {
  const std::string_view shown = firstCharacters(text, 60);
  return concat("'", shown, shown.size() < text.size() ? "...'" : "'");
}

} // namespace mlac::jinja
