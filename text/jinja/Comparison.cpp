#include "text/jinja/Operators.h"

#include "support/Error.h"
#include "text/jinja/Access.h"
#include "text/jinja/Strings.h"

#include <algorithm>
#include <compare>
#include <list>

namespace mlac::jinja {
namespace {

bool equalAt(Workspace &space, Value left, Value right, int depth);

bool holds(Workspace &space, Values items, Value wanted, int depth) {
  return std::ranges::any_of(items, [&](Value item) { return equalAt(space, item, wanted, depth); });
}

/// The index of the first items that differ, or the shorter length.
int64_t firstDifference(Workspace &space, Value left, Value right, int depth) {
  int64_t index = 0;
  while (index < std::min(left.size(), right.size()) && equalAt(space, left.at(index), right.at(index), depth + 1))
    ++index;
  return index;
}

bool equalDicts(Workspace &space, Value left, Value right, int depth) {
  for (int64_t i = 0; i < left.size(); i += 2) {
    const Value *other = findEntry(space, right.items(), left.at(i));
    if (!other || !equalAt(space, left.at(i + 1), *other, depth + 1))
      return false;
  }
  return true;
}

bool equalAt(Workspace &space, Value left, Value right, int depth) {
  space.spend();
  checkValueDepth(depth);
  if (left.isNumber() && right.isNumber())
    return left.asNumber() == right.asNumber();
  if (left.kind() != right.kind())
    return false;
  if (left.is(Kind::Undefined) || left.is(Kind::None))
    return true;
  if (left.size() != right.size())
    return false;
  switch (left.kind()) {
  case Kind::String:
    space.spendOnBytes(left.size());
    return left.asText() == right.asText();
  case Kind::List:
  case Kind::Tuple:
  case Kind::Range:
    return firstDifference(space, left, right, depth) == left.size();
  case Kind::Dict:
    return equalDicts(space, left, right, depth);
  case Kind::DictKeys:
  case Kind::DictItems:
    return std::ranges::all_of(left.items(), [&](Value item) { return holds(space, right.items(), item, depth + 1); });
  default:
    return identical(left, right);
  }
}

std::partial_ordering order(Workspace &space, Value left, Value right) {
  while (left.isListOrTuple() && left.kind() == right.kind()) {
    const int64_t index = firstDifference(space, left, right, 0);
    if (index == left.size() || index == right.size())
      return left.size() <=> right.size();
    left = left.at(index);
    right = right.at(index);
  }
  space.spend();
  if (left.isNumber() && right.isNumber())
    return left.asNumber() <=> right.asNumber();
  if (!left.is(Kind::String) || !right.is(Kind::String))
    fail("cannot order ", left.describe(), " and ", right.describe());
  space.spendOnBytes(std::min(left.size(), right.size()));
  return left.asText() <=> right.asText(); // UTF-8 sorts as its characters do.
}

bool contains(Workspace &space, Value container, Value wanted) {
  if (container.is(Kind::String))
    return findText(space, container.asText(), wanted.asText()) != kNowhere;
  if (container.is(Kind::Dict))
    return findEntry(space, container.items(), checkedKey(space, wanted)) != nullptr;
  return holds(space, iterate(space, container), wanted, 0);
}

} // namespace

bool compare(Workspace &space, Comparison comparison, Value left, Value right) {
  switch (comparison) {
  case Comparison::Equal:
    return equal(space, left, right);
  case Comparison::NotEqual:
    return !equal(space, left, right);
  case Comparison::Less:
    return std::is_lt(order(space, left, right));
  case Comparison::LessOrEqual:
    return std::is_lteq(order(space, left, right));
  case Comparison::Greater:
    return std::is_gt(order(space, left, right));
  case Comparison::GreaterOrEqual:
    return std::is_gteq(order(space, left, right));
  default:
    return contains(space, right, left) == (comparison == Comparison::In);
  }
}

bool equal(Workspace &space, Value left, Value right) { return equalAt(space, left, right, 0); }

bool identical(Value left, Value right) {
  if (left.kind() != right.kind() || left.size() != right.size())
    return false;
  if (left.isNumber())
    return left.asNumber() == right.asNumber();
  switch (left.kind()) {
  case Kind::Undefined:
    return false;
  case Kind::None:
    return true;
  case Kind::String:
    return left.asText().data() == right.asText().data();
  case Kind::Range:
    return &left.bounds() == &right.bounds();
  case Kind::Generator:
    return &left.unread() == &right.unread();
  case Kind::Object:
    return left.asObject() == right.asObject();
  default:
    return left.items().data() == right.items().data();
  }
}

Values sortBy(Workspace &space, Values items, Values keys, bool descending) {
  const std::span<Value> sorted = space.array(items.size());
  // A list's merge sort is stable, and stays in bounds even if a NaN makes the order inconsistent.
  std::list<size_t> indices;
  for (size_t i = 0; i < items.size(); ++i)
    indices.push_back(i);
  const Comparison precedes = descending ? Comparison::Greater : Comparison::Less;
  indices.sort([&](size_t left, size_t right) { return compare(space, precedes, keys[left], keys[right]); });
  std::ranges::transform(indices, sorted.begin(), [&](size_t index) { return items[index]; });
  return sorted;
}

} // namespace mlac::jinja
