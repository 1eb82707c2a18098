// What may follow `is`.
#include "support/Error.h"
#include "text/jinja/Access.h"
#include "text/jinja/Builtins.h"
#include "text/jinja/Operators.h"
#include "text/jinja/Printing.h"
#include "text/jinja/Strings.h"

namespace mlac::jinja {
namespace {

template <Kind... kKinds> Value isOfKind(const Call &call) {
  return Value::boolean((call.onlySelf().is(kKinds) || ...));
}

Value isDefined(const Call &call) { return Value::boolean(!call.onlySelf().is(Kind::Undefined)); }

template <bool kValue> Value isBoolean(const Call &call) {
  return Value::boolean(identical(call.onlySelf(), Value::boolean(kValue)));
}

Value iterable(const Call &call) { return Value::boolean(isIterable(call.onlySelf())); }

Value isSequence(const Call &call) { return Value::boolean(hasLength(call.onlySelf()) && !call.self.isDictView()); }

Value isCallable(const Call &call) {
  const Object *object = call.onlySelf().asObject();
  return Value::boolean(object ? object->isCallable() : call.self.is(Kind::Undefined));
}

Value isEscaped(const Call &call) { return Value::boolean(call.onlySelf().isMarkup()); }

template <bool (*kWanted)(char32_t)> Value isInCase(const Call &call) {
  return Value::boolean(isAllInCase(call.space, toText(call.space, call.onlySelf()), kWanted));
}

Value leaves(const Call &call, Value divisor, int64_t remainder) {
  const Value actual = calculate(call.space, Arithmetic::Modulo, call.self, divisor);
  return Value::boolean(equal(call.space, actual, Value::integer(remainder)));
}

template <int64_t kRemainder> Value hasParity(const Call &call) {
  call.onlySelf();
  return leaves(call, Value::integer(2), kRemainder);
}

Value isDivisible(const Call &call) { return leaves(call, call.bind({"num"})[0], 0); }

Value isSame(const Call &call) { return Value::boolean(identical(call.self, call.bind({"other"})[0])); }

template <Comparison kComparison> Value compares(const Call &call) {
  const Value other = call.bind({kComparison == Comparison::In ? "seq" : "other"})[0];
  return Value::boolean(compare(call.space, kComparison, call.self, other));
}

Value isFilter(const Call &call) { return Value::boolean(findFilter(call.onlySelf().asText()) != nullptr); }

Value isTest(const Call &call);

constexpr Builtin kTests[] = {
    {"defined", isDefined},
    {"undefined", isOfKind<Kind::Undefined>},
    {"none", isOfKind<Kind::None>},
    {"string", isOfKind<Kind::String>},
    {"mapping", isOfKind<Kind::Dict>},
    {"boolean", isOfKind<Kind::Boolean>},
    {"integer", isOfKind<Kind::Integer>},
    {"float", isOfKind<Kind::Float>},
    {"number", isOfKind<Kind::Boolean, Kind::Integer, Kind::Float>},
    {"true", isBoolean<true>},
    {"false", isBoolean<false>},
    {"iterable", iterable},
    {"sequence", isSequence},
    {"callable", isCallable},
    {"escaped", isEscaped},
    {"lower", isInCase<isLower>},
    {"upper", isInCase<isUpper>},
    {"even", hasParity<0>},
    {"odd", hasParity<1>},
    {"divisibleby", isDivisible},
    {"sameas", isSame},
    {"in", compares<Comparison::In>},
    {"==", compares<Comparison::Equal>},
    {"eq", compares<Comparison::Equal>},
    {"equalto", compares<Comparison::Equal>},
    {"!=", compares<Comparison::NotEqual>},
    {"ne", compares<Comparison::NotEqual>},
    {"<", compares<Comparison::Less>},
    {"lt", compares<Comparison::Less>},
    {"lessthan", compares<Comparison::Less>},
    {"<=", compares<Comparison::LessOrEqual>},
    {"le", compares<Comparison::LessOrEqual>},
    {">", compares<Comparison::Greater>},
    {"gt", compares<Comparison::Greater>},
    {"greaterthan", compares<Comparison::Greater>},
    {">=", compares<Comparison::GreaterOrEqual>},
    {"ge", compares<Comparison::GreaterOrEqual>},
    {"filter", isFilter},
    {"test", isTest},
};

Value isTest(const Call &call) { return Value::boolean(findBuiltin(kTests, call.onlySelf().asText()) != nullptr); }

} // namespace

Value applyTest(const Call &call) {
  const Builtin *test = findBuiltin(kTests, call.name);
  if (!test)
    fail("the test ", quote(call.name), " is not supported");
  call.space.spend();
  return test->function(call);
}

} // namespace mlac::jinja
