#include "support/Error.h"
#include "text/jinja/Access.h"
#include "text/jinja/Builtins.h"
#include "text/jinja/Formatting.h"
#include "text/jinja/Strings.h"

#include <algorithm>

namespace mlac::jinja {
namespace {

/// A string made from the method's own, which keeps the mark of markup.
Value derived(const Call &call, std::string_view text) { return Value::string(text, call.self.isMarkup()); }

/// Markup escapes the strings that are put into it.
std::string_view inserted(const Call &call, Value string) {
  return (call.self.isMarkup() ? escapeHtml(call.space, string) : string).asText();
}

template <Side kSide> Value stripMethod(const Call &call) {
  const auto [characters] = call.bind({{"chars", Value::none()}});
  return strip(call.space, call.self, characters, kSide);
}

/// The arguments of a method that searches: what for, and in which part of the string.
struct Search {
  explicit Search(const Call &call) {
    const auto [sought, start, end] = call.bind({"sub", {"start", Value::none()}, {"end", Value::none()}});
    wanted = sought;
    const auto before = [&](Value bound) {
      return getSlice(call.space, call.self, Value::none(), bound, Value::none());
    };
    skipped = start.is(Kind::None) ? Value::string("") : before(start);
    const std::string_view head = before(end).asText();
    // Not even the empty string is found in a part that starts after its end.
    exists = skipped.size() <= std::ssize(head) &&
             (start.is(Kind::None) || start.asInteger() <= lengthOf(call.space, skipped));
    text = head.substr(exists ? skipped.size() : 0);
  }

  Value wanted, skipped;
  std::string_view text;
  bool exists;
};

template <Side kSide> Value hasAffix(const Call &call) {
  const Search search(call);
  const Values affixes = search.wanted.is(Kind::Tuple) ? search.wanted.items() : Values(&search.wanted, 1);
  return Value::boolean(std::ranges::any_of(affixes, [&](Value affix) {
    const std::string_view text = affix.asText();
    call.space.spendOnBytes(text.size());
    return search.exists && (kSide == Side::Start ? search.text.starts_with(text) : search.text.ends_with(text));
  }));
}

template <Side kSide> Value removeAffix(const Call &call) {
  const std::string_view text = call.self.asText(), affix = call.bind({"affix"})[0].asText();
  call.space.spendOnBytes(affix.size());
  if (kSide == Side::Start ? !text.starts_with(affix) : !text.ends_with(affix))
    return call.self;
  return derived(call, text.substr(kSide == Side::Start ? affix.size() : 0, text.size() - affix.size()));
}

size_t findFrom(Side side, Workspace &space, std::string_view text, std::string_view wanted) {
  return side == Side::Start ? findText(space, text, wanted) : findLastText(space, text, wanted);
}

template <Side kSide> Value find(const Call &call) {
  const Search search(call);
  const size_t offset = findFrom(kSide, call.space, search.text, search.wanted.asText());
  if (!search.exists || offset == kNowhere)
    return Value::integer(-1);
  return Value::integer(
      lengthOf(call.space, derived(call, call.self.asText().substr(0, search.skipped.size() + offset))));
}

template <Side kSide> Value index(const Call &call) {
  const Value position = find<kSide>(call);
  if (position.asInteger() < 0)
    fail(quote(call.name), " did not find its text");
  return position;
}

Value count(const Call &call) {
  const Search search(call);
  const std::string_view wanted = search.wanted.asText();
  if (!search.exists || wanted.empty())
    return Value::integer(search.exists ? lengthOf(call.space, Value::string(search.text)) + 1 : 0);
  std::string_view rest = search.text;
  for (int64_t found = 0;; ++found) {
    const size_t offset = findText(call.space, rest, wanted);
    if (offset == kNowhere)
      return Value::integer(found);
    rest.remove_prefix(offset + wanted.size());
  }
}

Value replaceMethod(const Call &call) {
  const auto [from, to, limit] = call.bind({"old", "new", {"count", Value::integer(-1)}});
  return derived(call, replace(call.space, call.self.asText(), from.asText(), inserted(call, to), limit.asInteger()));
}

Value checkedSeparator(Value separator) {
  if (separator.asText().empty())
    fail("the separator is empty");
  return separator;
}

/// The separator nearest to `side`, as a part of the text, or empty. None stands for any run of white space.
std::string_view findSeparator(Workspace &space, std::string_view text, Value separator, Side side) {
  if (!separator.is(Kind::None)) {
    const size_t offset = findFrom(side, space, text, separator.asText());
    return offset == kNowhere ? "" : text.substr(offset, separator.size());
  }
  const bool forwards = side == Side::Start;
  while (!text.empty() && !isSpace(decode(forwards ? firstCharacter(text) : lastCharacter(text)))) {
    space.spend();
    forwards ? takeCharacter(text) : takeLastCharacter(text);
  }
  const size_t kept = strip(space, Value::string(text), Value::none(), side).size();
  return text.substr(forwards ? 0 : kept, text.size() - kept);
}

template <Side kSide> Value split(const Call &call) {
  const auto [separator, limit] = call.bind({{"sep", Value::none()}, {"maxsplit", Value::integer(-1)}});
  const bool atSpaces = separator.is(Kind::None);
  if (!atSpaces)
    checkedSeparator(separator);
  std::string_view rest = (atSpaces ? strip(call.space, call.self, separator, kSide) : call.self).asText();
  std::vector<Value> pieces;
  while (std::ssize(pieces) != limit.asInteger()) {
    const std::string_view found = findSeparator(call.space, rest, separator, kSide);
    if (found.empty())
      break;
    const std::string_view before(rest.begin(), found.begin()), after(found.end(), rest.end());
    call.space.append(pieces, derived(call, kSide == Side::Start ? before : after));
    rest = kSide == Side::Start ? after : before;
  }
  if (!atSpaces || !rest.empty())
    call.space.append(pieces, derived(call, rest));
  if (kSide == Side::End)
    std::ranges::reverse(pieces);
  return call.space.sequence(Kind::List, pieces);
}

template <Side kSide> Value partition(const Call &call) {
  const std::string_view text = call.self.asText();
  std::string_view found = findSeparator(call.space, text, checkedSeparator(call.bind({"sep"})[0]), kSide);
  if (found.empty())
    found = text.substr(kSide == Side::Start ? text.size() : 0, 0);
  const Value parts[] = {derived(call, {text.begin(), found.begin()}), derived(call, found),
                         derived(call, {found.end(), text.end()})};
  return call.space.sequence(Kind::Tuple, parts);
}

Value splitLinesMethod(const Call &call) {
  const auto [keepEnds] = call.bind({{"keepends", Value::boolean(false)}});
  std::vector<Value> lines = splitLines(call.space, call.self.asText(), keepEnds.isTrue());
  for (Value &line : lines)
    line = derived(call, line.asText());
  return call.space.sequence(Kind::List, lines);
}

Value join(const Call &call) {
  const Values items = iterate(call.space, call.bind({"iterable"})[0]);
  TracedText result;
  for (const Value &item : items) {
    call.space.append(result, &item == items.data() ? "" : call.self.asText());
    call.space.append(result, inserted(call, item));
  }
  return call.space.string(result, call.self.isMarkup());
}

template <Side kSide> Value padMethod(const Call &call) {
  const auto [width, fill] = call.bind({"width", {"fillchar", Value::string(" ")}});
  if (lengthOf(call.space, fill) != 1)
    fail("the fill of ", quote(call.name), " must be one character");
  return derived(call, pad(call.space, call.self.asText(), width.asInteger(), fill.asText(), kSide));
}

Value fillWithZeros(const Call &call) {
  const std::string_view text = call.self.asText();
  const std::string_view sign = text.substr(0, text.starts_with('-') || text.starts_with('+') ? 1 : 0);
  const int64_t width = std::max<int64_t>(call.bind({"width"})[0].asInteger(), 0) - std::ssize(sign);
  return derived(call, call.space.join(sign, pad(call.space, text.substr(sign.size()), width, "0", Side::Start)));
}

template <Case kInitial, Case kRest> Value inCase(const Call &call) {
  return changeCase(call.space, call.onlySelf(), kInitial, kRest);
}

Value title(const Call &call) {
  return changeCase(call.space, call.onlySelf(), Case::Title, Case::Lower, [](char32_t c) { return !isCased(c); });
}

template <bool (*kWanted)(char32_t)> Value isInCase(const Call &call) {
  return Value::boolean(isAllInCase(call.space, call.onlySelf().asText(), kWanted));
}

template <bool (*kWanted)(char32_t), bool kIfEmpty = false> Value consistsOf(const Call &call) {
  std::string_view text = call.onlySelf().asText();
  bool result = kIfEmpty;
  while (!text.empty() && (result = kWanted(takeCharacter(text))))
    call.space.spend();
  return Value::boolean(result);
}

bool isAscii(char32_t character) { return character < 0x80; }

constexpr Builtin kMethods[] = {
    {"strip", stripMethod<Side::Both>},
    {"lstrip", stripMethod<Side::Start>},
    {"rstrip", stripMethod<Side::End>},
    {"startswith", hasAffix<Side::Start>},
    {"endswith", hasAffix<Side::End>},
    {"removeprefix", removeAffix<Side::Start>},
    {"removesuffix", removeAffix<Side::End>},
    {"split", split<Side::Start>},
    {"rsplit", split<Side::End>},
    {"partition", partition<Side::Start>},
    {"rpartition", partition<Side::End>},
    {"splitlines", splitLinesMethod},
    {"join", join},
    {"replace", replaceMethod},
    {"format", formatWithBraces},
    {"find", find<Side::Start>},
    {"rfind", find<Side::End>},
    {"index", index<Side::Start>},
    {"rindex", index<Side::End>},
    {"count", count},
    {"lower", inCase<Case::Lower, Case::Lower>},
    {"upper", inCase<Case::Upper, Case::Upper>},
    {"capitalize", inCase<Case::Title, Case::Lower>},
    {"title", title},
    {"ljust", padMethod<Side::End>},
    {"rjust", padMethod<Side::Start>},
    {"center", padMethod<Side::Both>},
    {"zfill", fillWithZeros},
    {"islower", isInCase<isLower>},
    {"isupper", isInCase<isUpper>},
    {"isspace", consistsOf<isSpace>},
    {"isalpha", consistsOf<isLetter>},
    {"isalnum", consistsOf<isAlphanumeric>},
    {"isdigit", consistsOf<isDecimal>},
    {"isdecimal", consistsOf<isDecimal>},
    {"isascii", consistsOf<isAscii, true>},
    {"isprintable", consistsOf<isPrintable, true>},
    {"casefold", nullptr},
    {"encode", nullptr},
    {"expandtabs", nullptr},
    {"format_map", nullptr},
    {"isidentifier", nullptr},
    {"isnumeric", nullptr},
    {"istitle", nullptr},
    {"maketrans", nullptr},
    {"swapcase", nullptr},
    {"translate", nullptr},
};

} // namespace

std::span<const Builtin> stringMethods() { return kMethods; }

} // namespace mlac::jinja
