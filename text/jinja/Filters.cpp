// The filters on single values. SequenceFilters.cpp has those on lists.
#include "support/Error.h"
#include "text/jinja/Access.h"
#include "text/jinja/Builtins.h"
#include "text/jinja/Formatting.h"
#include "text/jinja/Json.h"
#include "text/jinja/Numbers.h"
#include "text/jinja/Operators.h"
#include "text/jinja/Printing.h"
#include "text/jinja/Strings.h"

#include <cmath>

namespace mlac::jinja {
namespace {

Value orDefault(const Call &call) {
  const auto [fallback, ifFalse] = call.bind({{"default_value", Value::string("")}, {"boolean", Value::none()}});
  return call.self.is(Kind::Undefined) || (ifFalse.isTrue() && !call.self.isTrue()) ? fallback : call.self;
}

Value attribute(const Call &call) { return getMember(call.space, call.self, call.bind({"name"})[0].asText()); }

Value string(const Call &call) { return toString(call.space, call.onlySelf()); }

Value safe(const Call &call) { return Value::string(string(call).asText(), true); }

Value escape(const Call &call) { return escapeHtml(call.space, string(call)); }

Value forceEscape(const Call &call) { return escapeHtml(call.space, Value::string(string(call).asText())); }

Value trim(const Call &call) {
  const auto [characters] = call.bind({{"chars", Value::none()}});
  return strip(call.space, toString(call.space, call.self), characters, Side::Both);
}

template <Case kInitial, Case kRest> Value inCase(const Call &call) {
  return changeCase(call.space, string(call), kInitial, kRest);
}

/// Unlike the method, it keeps the s of "it's" small.
Value title(const Call &call) {
  const auto separates = [](char32_t c) { return isSpace(c) || std::u32string_view(U"-({[<").find(c) != kNowhere; };
  return changeCase(call.space, Value::string(string(call).asText()), Case::Upper, Case::Lower, separates);
}

Value replaceFilter(const Call &call) {
  const auto [from, to, count] = call.bind({"old", "new", {"count", Value::none()}});
  Workspace &space = call.space;
  return Value::string(replace(space, toText(space, call.self), toText(space, from), toText(space, to),
                               count.is(Kind::None) ? -1 : count.asInteger()));
}

Value center(const Call &call) {
  const auto [width] = call.bind({{"width", Value::integer(80)}});
  return Value::string(pad(call.space, toText(call.space, call.self), width.asInteger(), " ", Side::Both),
                       call.self.isMarkup());
}

Value indent(const Call &call) {
  const auto [width, first, blank] =
      call.bind({{"width", Value::integer(4)}, {"first", Value::none()}, {"blank", Value::none()}});
  Workspace &space = call.space;
  const std::string_view margin = width.is(Kind::String) ? width.asText() : repeat(space, " ", width.asInteger());
  const std::vector<Value> lines = splitLines(space, space.join(call.self.asText(), "\n"), false);
  TracedText result;
  for (size_t i = 0; i < lines.size(); ++i) {
    space.append(result, i > 0 ? "\n" : "");
    if (i == 0 ? first.isTrue() : blank.isTrue() || lines[i].isTrue())
      space.append(result, margin);
    space.append(result, lines[i].asText());
  }
  return space.string(result, call.self.isMarkup());
}

Value truncate(const Call &call) {
  const auto [length, cutsWords, end, leeway] = call.bind({{"length", Value::integer(255)},
                                                           {"killwords", Value::none()},
                                                           {"end", Value::string("...")},
                                                           {"leeway", Value::none()}});
  const int64_t slack = leeway.is(Kind::None) ? 5 : leeway.asInteger(), endLength = lengthOf(call.space, end);
  if (length.asInteger() < endLength || slack < 0)
    fail("'truncate' needs a length that holds its end, and a leeway that is not negative");
  if (lengthOf(call.space, call.self) - slack <= length.asInteger())
    return call.self;
  std::string_view kept = firstCharacters(call.self.asText(), length.asInteger() - endLength);
  if (!cutsWords.isTrue())
    kept = kept.substr(0, kept.rfind(' '));
  return calculate(call.space, Arithmetic::Add, Value::string(kept, call.self.isMarkup()), end);
}

Value countWords(const Call &call) {
  std::string_view text = string(call).asText();
  call.space.spend(text.size());
  int64_t words = 0;
  for (bool inWord = false; !text.empty();) {
    const char32_t character = takeCharacter(text);
    const bool wasInWord = std::exchange(inWord, isAlphanumeric(character) || character == '_');
    words += inWord && !wasInWord ? 1 : 0;
  }
  return Value::integer(words);
}

Value format(const Call &call) {
  if (!call.positional.empty() && !call.keywords.empty())
    fail("'format' takes arguments with names or without, not both");
  return formatWithPercent(call.space, toString(call.space, call.self),
                           call.keywords.empty() ? Value::sequence(Kind::Tuple, call.positional)
                                                 : Value::sequence(Kind::Dict, call.keywords));
}

/// The input as a number, or undefined.
Value numberFrom(const Call &call) {
  if (call.self.is(Kind::Undefined))
    fail("expected a number, not ", call.self.describe());
  if (!call.self.is(Kind::String))
    return call.self.isNumber() ? call.self : Value();
  call.space.spend(call.self.size());
  return parseFloat(call.self.asText());
}

Value toFloat(const Call &call) {
  const auto [fallback] = call.bind({{"default", Value::real(0)}});
  const Value number = numberFrom(call);
  return number.isNumber() ? Value::real(number.asFloat()) : fallback;
}

Value withoutBoolean(Value number) { return number.is(Kind::Boolean) ? Value::integer(number.asInteger()) : number; }

Value toInteger(const Call &call) {
  const auto [fallback, base] = call.bind({{"default", Value::integer(0)}, {"base", Value::integer(10)}});
  const Value number = numberFrom(call);
  const Value exact = call.self.is(Kind::String) ? parseInteger(call.self.asText(), base.asInteger()) : number;
  if (exact.isInteger())
    return withoutBoolean(exact);
  const bool isFinite = number.isNumber() && std::isfinite(number.asFloat());
  return isFinite ? Value::integer(truncateToInteger(number.asFloat())) : fallback;
}

Value absolute(const Call &call) {
  return std::signbit(call.onlySelf().asFloat()) ? negate(call.self) : withoutBoolean(call.self);
}

Value round(const Call &call) {
  const auto [precision, method] = call.bind({{"precision", Value::integer(0)}, {"method", Value::string("common")}});
  const int64_t digits = precision.asInteger();
  const double value = call.self.asFloat(), scale = std::pow(10, digits);
  if (method.asText() == "ceil" || method.asText() == "floor") {
    const double whole = method.asText() == "ceil" ? std::ceil(value * scale) : std::floor(value * scale);
    return Value::real(static_cast<double>(truncateToInteger(whole)) / scale);
  }
  if (method.asText() != "common")
    fail("the method of 'round' is 'common', 'ceil' or 'floor', not ", quote(method.asText()));
  if (digits < 0)
    fail("'round' with a negative precision is not supported");
  if (call.self.isInteger())
    return withoutBoolean(call.self);
  // Only decimal digits round as Python does: 2.675 is a little less than it looks.
  const std::string text = floatText(value, std::chars_format::fixed, digits);
  call.space.spend(text.size());
  return parseFloat(text);
}

constexpr Builtin kFilters[] = {
    {"trim", trim},
    {"tojson", toJson},
    {"default", orDefault},
    {"d", orDefault},
    {"attr", attribute},
    {"string", string},
    {"safe", safe},
    {"escape", escape},
    {"e", escape},
    {"forceescape", forceEscape},
    {"lower", inCase<Case::Lower, Case::Lower>},
    {"upper", inCase<Case::Upper, Case::Upper>},
    {"capitalize", inCase<Case::Title, Case::Lower>},
    {"title", title},
    {"replace", replaceFilter},
    {"center", center},
    {"indent", indent},
    {"truncate", truncate},
    {"wordcount", countWords},
    {"format", format},
    {"int", toInteger},
    {"float", toFloat},
    {"abs", absolute},
    {"round", round},
};

} // namespace

const Builtin *findFilter(std::string_view name) {
  const Builtin *filter = findBuiltin(kFilters, name);
  return filter ? filter : findBuiltin(sequenceFilters(), name);
}

Value applyFilter(const Call &call) {
  const Builtin *filter = findFilter(call.name);
  if (!filter)
    fail("the filter ", quote(call.name), " is not supported");
  call.space.spend();
  return filter->function(call);
}

} // namespace mlac::jinja
