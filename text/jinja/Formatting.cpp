#include "text/jinja/Formatting.h"

#include "support/Error.h"
#include "text/jinja/Access.h"
#include "text/jinja/Numbers.h"
#include "text/jinja/Printing.h"
#include "text/jinja/Strings.h"

#include <algorithm>
#include <cmath>

namespace mlac::jinja {
namespace {

bool isOneOf(char c, std::string_view choices) { return choices.find(c) != kNowhere; }

/// Removes the first character and returns it, if it is one of `choices`, and otherwise returns 0.
char takeOneOf(std::string_view &text, std::string_view choices) {
  if (text.empty() || !isOneOf(text.front(), choices))
    return 0;
  const char taken = text.front();
  text.remove_prefix(1);
  return taken;
}

int64_t takeCount(std::string_view &text) {
  int64_t count = 0;
  while (const char digit = takeOneOf(text, "0123456789"))
    count = std::min<int64_t>(count * 10 + (digit - '0'), INT32_MAX);
  return count;
}

/// Removes the text up to `end`, and that too.
std::string_view takeUntil(std::string_view &text, char end) {
  const size_t length = text.find(end);
  if (length == kNowhere)
    fail("a field of the format is not closed with '", end, "'");
  const std::string_view taken = text.substr(0, length);
  text.remove_prefix(length + 1);
  return taken;
}

/// How one value is to be written, in the terms of `format`.
struct Layout {
  void takeWidthAndPrecision(std::string_view &text) {
    width = takeCount(text);
    if (takeOneOf(text, "."))
      precision = takeCount(text);
  }

  std::string_view fill = " ";
  char align = '>', sign = 0, type = 0;
  int64_t width = 0, precision = -1;
};

std::string digitsOf(Value number, const Layout &layout) {
  std::string digits;
  if (layout.type == 0) {
    digits = numberText(number);
    digits.erase(0, digits.starts_with('-') ? 1 : 0);
  } else if (isOneOf(layout.type, "dboxX")) {
    const int base = layout.type == 'd' ? 10 : layout.type == 'b' ? 2 : layout.type == 'o' ? 8 : 16;
    const int64_t value = number.asInteger();
    const uint64_t magnitude = value < 0 ? -static_cast<uint64_t>(value) : value;
    char buffer[64];
    digits.assign(buffer, std::to_chars(buffer, std::end(buffer), magnitude, base).ptr);
  } else {
    const auto format = isOneOf(layout.type, "eE")   ? std::chars_format::scientific
                        : isOneOf(layout.type, "gG") ? std::chars_format::general
                                                     : std::chars_format::fixed;
    digits = floatText(std::abs(number.asFloat()), format, layout.precision < 0 ? 6 : layout.precision);
  }
  for (char &digit : digits)
    if (isOneOf(layout.type, "XEFG") && digit >= 'a')
      digit -= 'a' - 'A';
  return digits;
}

std::string_view layOut(Workspace &space, Value value, const Layout &layout) {
  std::string_view sign, text;
  if (layout.type == 's') {
    text = firstCharacters(value.asText(), layout.precision);
  } else {
    const bool isNegative = std::signbit(value.asFloat()) && !std::isnan(value.asFloat());
    sign = isNegative ? "-" : layout.sign == '+' ? "+" : layout.sign == ' ' ? " " : "";
    text = space.string(digitsOf(value, layout)).asText();
    space.spend(text.size());
  }
  if (layout.align == '=')
    return space.join(sign, pad(space, text, layout.width - std::ssize(sign), layout.fill, Side::Start));
  text = space.join(sign, text);
  if (layout.align == '^')
    text = pad(space, text, (layout.width + countCharacters(text)) / 2, layout.fill, Side::Start);
  return pad(space, text, layout.width, layout.fill, layout.align == '>' ? Side::Start : Side::End);
}

/// Writes `value` by the conversion that follows a `%`, which it removes from `rest`.
std::string_view convertForPercent(Workspace &space, std::string_view &rest, Value value) {
  const std::string_view start = rest;
  Layout layout;
  bool withZeros = false;
  while (const char flag = takeOneOf(rest, "-+ 0")) {
    withZeros |= flag == '0';
    layout.align = flag == '-' ? '<' : layout.align;
    layout.sign = flag == '+' || (flag == ' ' && layout.sign == 0) ? flag : layout.sign;
  }
  layout.takeWidthAndPrecision(rest);
  layout.type = takeOneOf(rest, layout.precision < 0 ? "sreEfFgGdioxX" : "sreEfFgG");
  if (layout.type == 0)
    fail("the format ", quote(concat('%', start.substr(0, start.size() - rest.size()), firstCharacter(rest))),
         " is not supported");

  if (isOneOf(layout.type, "sr")) {
    value = Value::string(layout.type == 's' ? toText(space, value) : represent(space, value));
    layout.type = 's';
  } else if (isOneOf(layout.type, "di")) {
    value = value.is(Kind::Float) ? Value::integer(truncateToInteger(value.asFloat())) : value;
    layout.type = 'd';
  }
  if (withZeros && layout.align == '>' && layout.type != 's') {
    layout.fill = "0";
    layout.align = '=';
  }
  return layOut(space, value, layout);
}

/// Writes `value` by what follows the colon of a field in braces.
std::string_view convertForBraces(Workspace &space, std::string_view specification, Value value) {
  if (specification.empty())
    return toText(space, value);
  std::string_view rest = specification;
  Layout layout;
  const std::string_view first = firstCharacter(rest);
  const bool hasFill = rest.size() > first.size() && isOneOf(rest[first.size()], "<>^=");
  if (hasFill) {
    layout.fill = first;
    rest.remove_prefix(first.size());
  }
  layout.align = takeOneOf(rest, "<>^=");
  layout.sign = takeOneOf(rest, "+- ");
  const bool withZeros = takeOneOf(rest, "0") != 0, isText = value.is(Kind::String);
  if (withZeros && !hasFill)
    layout.fill = "0";
  if (layout.align == 0)
    layout.align = isText ? '<' : withZeros ? '=' : '>';
  layout.takeWidthAndPrecision(rest);
  layout.type = isText ? 's' : takeOneOf(rest, "dboxXeEfFgG");
  if ((!rest.empty() && !(isText && rest == "s")) || (layout.type == 0 && layout.precision >= 0))
    fail("the format ", quote(specification), " is not supported for ", value.describe());
  return layOut(space, value, layout);
}

/// The argument that a field such as `0`, `name` or `name.key` stands for.
Value argumentOf(const Call &call, std::string_view field, size_t &nextPosition) {
  std::string_view name = field.substr(0, field.find_first_of(".["));
  field.remove_prefix(name.size());
  const Value *argument = call.keyword(name);
  if (name.find_first_not_of("0123456789") == kNowhere) {
    std::string_view digits = name;
    const size_t position = name.empty() ? nextPosition++ : takeCount(digits);
    argument = position < call.positional.size() ? &call.positional[position] : nullptr;
  }
  if (!argument)
    fail("the format has no argument for its field {", name.empty() ? "" : quote(name), "}");

  Value value = *argument;
  while (const char opener = takeOneOf(field, ".[")) {
    name = opener == '[' ? takeUntil(field, ']') : field.substr(0, field.find_first_of(".["));
    if (opener == '.') {
      field.remove_prefix(name.size());
      value = getAttribute(call.space, value, name);
    } else {
      const Value index = parseInteger(name, 10);
      value = getItem(call.space, value, index.isInteger() ? index : Value::string(name));
    }
  }
  return value;
}

std::string_view fillField(const Call &call, std::string_view field, size_t &nextPosition) {
  const std::string_view name = field.substr(0, field.find_first_of("!:"));
  Value value = argumentOf(call, name, nextPosition);
  std::string_view rest = field.substr(name.size());
  if (rest.starts_with("!s") || rest.starts_with("!r")) {
    value = Value::string(rest[1] == 's' ? toText(call.space, value) : represent(call.space, value));
    rest.remove_prefix(2);
  }
  if (!rest.empty() && !takeOneOf(rest, ":"))
    fail("the format ", quote(field), " is not supported");
  return convertForBraces(call.space, rest, value);
}

/// Moves the text before the next of `marks` from `rest` to `result`, and returns that mark, or 0 at the end.
char copyUntil(Workspace &space, TracedText &result, std::string_view &rest, std::string_view marks) {
  const std::string_view plain = rest.substr(0, rest.find_first_of(marks));
  space.append(result, plain);
  rest.remove_prefix(plain.size());
  return takeOneOf(rest, marks);
}

std::string_view patternOf(Workspace &space, Value pattern) {
  if (pattern.isMarkup())
    fail("formatting the result of 'safe' or 'escape' is not supported");
  space.spend(pattern.size());
  return pattern.asText();
}

} // namespace

Value formatWithPercent(Workspace &space, Value pattern, Value arguments) {
  Values unused = arguments.is(Kind::Tuple) ? arguments.items() : Values(&arguments, 1);
  std::string_view rest = patternOf(space, pattern);
  TracedText result;
  while (copyUntil(space, result, rest, "%")) {
    if (takeOneOf(rest, "%")) {
      space.append(result, {rest.data() - 1, 1});
      continue;
    }
    const Value *value = nullptr;
    if (takeOneOf(rest, "(")) {
      const Value key = Value::string(takeUntil(rest, ')'));
      value = arguments.is(Kind::Dict) ? findEntry(space, arguments.items(), key) : nullptr;
    } else if (!unused.empty()) {
      value = unused.data();
      unused = unused.subspan(1);
    }
    if (!value)
      fail("the format ", quote(pattern.asText()), " lacks an argument");
    space.append(result, convertForPercent(space, rest, *value));
  }
  // Python takes whatever can be indexed for a mapping, which need not be used.
  const bool isMapping = arguments.is(Kind::Dict) || arguments.is(Kind::List) || arguments.is(Kind::Undefined);
  if (!unused.empty() && !isMapping)
    fail("the format ", quote(pattern.asText()), " has too many arguments");
  return space.string(result);
}

Value formatWithBraces(const Call &call) {
  std::string_view rest = patternOf(call.space, call.self);
  TracedText result;
  size_t nextPosition = 0;
  while (const char brace = copyUntil(call.space, result, rest, "{}")) {
    if (takeOneOf(rest, {&brace, 1}))
      call.space.append(result, {rest.data() - 1, 1});
    else if (brace == '{')
      call.space.append(result, fillField(call, takeUntil(rest, '}'), nextPosition));
    else
      fail("the format ", quote(call.self.asText()), " has a single '}'");
  }
  return call.space.string(result);
}

} // namespace mlac::jinja
