#include "text/jinja/Access.h"

#include "support/Error.h"
#include "text/jinja/Builtins.h"
#include "text/jinja/Operators.h"
#include "text/jinja/Unicode.h"

#include <algorithm>

namespace mlac::jinja {
namespace {

uint64_t countOf(Range range) {
  if (range.step > 0 ? range.start >= range.stop : range.start <= range.stop)
    return 0;
  const uint64_t start = range.start, stop = range.stop, step = range.step;
  return range.step > 0 ? (stop - start - 1) / step + 1 : (start - stop - 1) / -step + 1;
}

/// The indices that a slice takes from `length` items.
Range resolveSlice(int64_t length, Value start, Value stop, int64_t step) {
  const int64_t first = step > 0 ? 0 : -1, last = first + length;
  const auto resolve = [&](Value bound, int64_t fallback) {
    if (bound.is(Kind::None))
      return fallback;
    const int64_t index = bound.asInteger();
    return std::clamp(index < 0 ? index + length : index, first, last);
  };
  return {resolve(start, step > 0 ? first : last), resolve(stop, step > 0 ? last : first), step};
}

/// The offset in bytes of a slice's bound. It walks from the nearer end, so `text[:9]` is quick on any text.
size_t offsetOf(Workspace &space, std::string_view text, int64_t index) {
  const std::string_view walked =
      index < 0 ? lastCharacters(text, -static_cast<uint64_t>(index)) : firstCharacters(text, index);
  space.spendOnScan(walked.size());
  return index < 0 ? text.size() - walked.size() : walked.size();
}

Value characterAt(Workspace &space, Value string, int64_t index) {
  const std::string_view text = string.asText();
  const size_t offset = offsetOf(space, text, index);
  if (offset == text.size() || (index < 0 && offset == 0 && index < -lengthOf(space, string)))
    return {};
  return Value::string(firstCharacter(text.substr(offset)), string.isMarkup());
}

Value sliceString(Workspace &space, Value string, Value start, Value stop, int64_t step) {
  const std::string_view text = string.asText();
  if (step == 1) {
    const size_t from = start.is(Kind::None) ? 0 : offsetOf(space, text, start.asInteger());
    const size_t to = stop.is(Kind::None) ? text.size() : offsetOf(space, text, stop.asInteger());
    return Value::string(text.substr(from, std::max(from, to) - from), string.isMarkup());
  }
  const Range range = resolveSlice(lengthOf(space, string), start, stop, step);
  const size_t cut = offsetOf(space, text, step > 0 ? range.start : range.start + 1);
  std::string_view rest = step > 0 ? text.substr(cut) : text.substr(0, cut);
  TracedText result;
  for (int64_t walked = 0; walked < (range.stop - range.start) * (step > 0 ? 1 : -1); ++walked) {
    space.spend();
    const std::string_view character = step > 0 ? firstCharacter(rest) : lastCharacter(rest);
    rest = rest.substr(step > 0 ? character.size() : 0, rest.size() - character.size());
    if (walked % step == 0)
      space.append(result, character);
  }
  return space.string(result, string.isMarkup());
}

Values charactersOf(Workspace &space, Value string) {
  const std::span<Value> characters = space.array(lengthOf(space, string));
  std::string_view text = string.asText();
  for (Value &character : characters) {
    character = Value::string(firstCharacter(text));
    text.remove_prefix(character.size());
  }
  return characters;
}

void checkDefined(Value value) {
  if (value.is(Kind::Undefined))
    fail("cannot look inside ", value.describe());
}

} // namespace

Value getMember(Workspace &space, Value value, std::string_view name) {
  checkDefined(value);
  if (Object *object = value.asObject())
    return object->attribute(name);
  const Builtin *method = findMethod(value.kind(), name);
  return method ? functionValue(space, *method, value) : Value::undefined(name);
}

Value getAttribute(Workspace &space, Value value, std::string_view name) {
  const Value member = getMember(space, value, name);
  if (!value.is(Kind::Dict) || !member.is(Kind::Undefined) || isMutator(value.kind(), name))
    return member;
  const Value *entry = findEntry(space, value.items(), Value::string(name));
  return entry ? *entry : member;
}

Value getItem(Workspace &space, Value value, Value key) {
  checkDefined(value);
  if (const Value *entry = value.is(Kind::Dict) ? findEntry(space, value.items(), key) : nullptr)
    return *entry;
  if (key.is(Kind::String))
    return getMember(space, value, key.asText());
  if (key.isInteger() && value.is(Kind::String))
    return characterAt(space, value, key.asInteger());
  if (key.isInteger() && (value.isListOrTuple() || value.is(Kind::Range))) {
    const int64_t index = key.asInteger() + (key.asInteger() < 0 ? value.size() : 0);
    if (index >= 0 && index < value.size())
      return value.at(index);
  }
  return {};
}

Value getSlice(Workspace &space, Value value, Value start, Value stop, Value step) {
  const int64_t stride = step.is(Kind::None) ? 1 : step.asInteger();
  if (stride == 0)
    fail("the step of a slice is 0");
  if (value.is(Kind::String))
    return sliceString(space, value, start, stop, stride);
  if (!value.isListOrTuple() && !value.is(Kind::Range))
    fail("cannot slice ", value.describe());

  const Range range = resolveSlice(value.size(), start, stop, stride);
  if (value.is(Kind::Range)) {
    const auto scaled = [&](int64_t count, int64_t base) {
      const Value product =
          calculate(space, Arithmetic::Multiply, Value::integer(count), Value::integer(value.bounds().step));
      return calculate(space, Arithmetic::Add, product, Value::integer(base)).asInteger();
    };
    const int64_t first = value.bounds().start;
    return makeRange(space, {scaled(range.start, first), scaled(range.stop, first), scaled(stride, 0)});
  }
  if (stride == 1)
    return Value::sequence(value.kind(), value.items().subspan(range.start, countOf(range)));
  const std::span<Value> items = space.array(countOf(range));
  for (int64_t i = 0; i < std::ssize(items); ++i)
    items[i] = value.at(range.start + i * stride);
  return Value::sequence(value.kind(), items);
}

bool isIterable(Value value) { return hasLength(value) || value.is(Kind::Generator); }

Values iterate(Workspace &space, Value value) {
  switch (value.kind()) {
  case Kind::Undefined:
    return {};
  case Kind::String:
    return charactersOf(space, value);
  case Kind::Dict:
    return viewOf(space, value, Kind::DictKeys).items();
  case Kind::Generator:
    return std::exchange(value.unread(), {});
  case Kind::Range: {
    const std::span<Value> items = space.array(value.size());
    for (int64_t i = 0; i < value.size(); ++i)
      items[i] = value.at(i);
    return items;
  }
  default:
    if (!isIterable(value))
      fail("cannot loop over ", value.describe());
    return value.items();
  }
}

Values unpack(Workspace &space, Value value, size_t count) {
  const Values items = iterate(space, value);
  if (items.size() != count)
    fail("expected ", count, " values to unpack, not ", items.size());
  return items;
}

bool hasLength(Value value) {
  return !value.is(Kind::None) && !value.isNumber() && !value.is(Kind::Generator) && !value.is(Kind::Object);
}

int64_t lengthOf(Workspace &space, Value value) {
  if (!hasLength(value))
    fail(value.describe(), " has no length");
  if (value.is(Kind::String)) {
    space.spendOnScan(value.size());
    return countCharacters(value.asText());
  }
  return value.is(Kind::Undefined) ? 0 : value.is(Kind::Dict) ? value.size() / 2 : value.size();
}

const Value *findEntry(Workspace &space, Values entries, Value key) {
  constexpr size_t kMostToScan = 64;
  if (entries.size() > kMostToScan && key.is(Kind::String))
    return space.findIndexed(entries, key.asText());
  for (size_t i = 0; i < entries.size(); i += 2)
    if (equal(space, entries[i], key))
      return &entries[i + 1];
  return nullptr;
}

Value checkedKey(Workspace &space, Value key) {
  space.spend();
  if (key.is(Kind::List) || key.is(Kind::Dict) || key.is(Kind::DictKeys) || key.is(Kind::DictItems))
    fail(key.describe(), " cannot be a key");
  if (key.is(Kind::Tuple))
    for (const Value item : key.items())
      checkedKey(space, item);
  return key;
}

Value makeDict(Workspace &space, Values entries) {
  const std::span<Value> kept = space.array(entries.size());
  size_t count = 0;
  for (size_t i = 0; i < entries.size(); i += 2) {
    if (const Value *earlier = findEntry(space, kept.first(count), checkedKey(space, entries[i]))) {
      kept[earlier - kept.data()] = entries[i + 1];
    } else {
      kept[count++] = entries[i];
      kept[count++] = entries[i + 1];
    }
  }
  return Value::sequence(Kind::Dict, kept.first(count));
}

Value viewOf(Workspace &space, Value dict, Kind view) {
  if (!dict.is(Kind::Dict))
    fail("expected a dict, not ", dict.describe());
  const std::span<Value> items = space.array(dict.size() / 2);
  for (size_t i = 0; i < items.size(); ++i) {
    const Values entry = dict.items().subspan(2 * i, 2);
    items[i] = view == Kind::DictItems ? Value::sequence(Kind::Tuple, entry) : entry[view == Kind::DictKeys ? 0 : 1];
  }
  return Value::sequence(view, items);
}

Value makeRange(Workspace &space, Range range) {
  if (range.step == 0)
    fail("the step of a range is 0");
  if (countOf(range) > kMaxRangeLength)
    fail("a range is longer than the limit of ", kMaxRangeLength, " items");
  return Value::range(space.make<Range>(range), static_cast<int64_t>(countOf(range)));
}

} // namespace mlac::jinja
